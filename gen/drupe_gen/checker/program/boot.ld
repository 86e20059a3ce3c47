/* The disk: the boot sector, then all that it loads. */
ENTRY(boot)
SECTIONS {
    .boot 0x7c00 : AT(0) { *(.boot) }
    .image 0x200000 : AT(512) {
        image_start = .;
        *(.text*) *(.rodata*) *(.data*) *(.got*)
        image_end = .;
    }
    .bss : { *(.bss*) *(COMMON) }
    zeros_size = . - image_end;
    /DISCARD/ : { *(.note*) *(.eh_frame*) *(.comment) }
}

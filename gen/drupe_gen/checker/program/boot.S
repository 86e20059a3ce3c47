/* A boot sector: reads the rest of the disk, enters long mode, turns AVX-512 on and calls
 * bare_main. boot.ld lays the image out. */
.intel_syntax noprefix

#define PAGE_MAP 0x1000 /* then a page of pointers, then bare.c's PAGE_DIRECTORY */
#define BOOT_PAGES 16
#define ATA_DATA 0x1f0

.section .boot, "ax"
.code16
.globl boot
boot:
    cli
    cld
    xor ax, ax
    mov ds, ax
    mov es, ax
    mov al, 2                       /* address line 20 */
    out 0x92, al

    mov di, PAGE_MAP
    mov cx, 0x3000
    xor al, al
    rep stosb
    mov word ptr [PAGE_MAP], PAGE_MAP + 0x1003
    mov word ptr [PAGE_MAP + 0x1000], PAGE_MAP + 0x2003
    mov di, PAGE_MAP + 0x2000
    mov eax, 0x83                   /* a writable page of 2 MB, at its own address */
    mov cx, BOOT_PAGES
1:  mov [di], eax
    add eax, 2 << 20
    add di, 8
    loop 1b

    mov eax, PAGE_MAP
    mov cr3, eax
    mov eax, 0x40620                /* PAE, OSFXSR, OSXMMEXCPT, OSXSAVE */
    mov cr4, eax
    mov ecx, 0xc0000080             /* EFER */
    rdmsr
    or ax, 0x100                    /* long mode */
    wrmsr
    lgdt [segments_pointer]
    mov eax, 0x80000033             /* paging, protection and the FPU */
    mov cr0, eax
    ljmp 8, offset long_mode

.code64
long_mode:
    mov esp, BOOT_PAGES << 21
    xor ecx, ecx
    xor edx, edx
    mov eax, 0xe7                   /* the state of x87, SSE, AVX and AVX-512 */
    xsetbv

    mov edi, offset image_start
    mov ebx, 1                      /* the sector to read from the first ATA disk */
read_sector:
    mov dx, ATA_DATA + 2
    mov al, 1                       /* one sector, */
    out dx, al
    mov eax, ebx
    or eax, 0xe0 << 24              /* by its number, in four ports, */
    .rept 4
    inc dx
    out dx, al
    shr eax, 8
    .endr
    inc dx
    mov al, 0x20                    /* read */
    out dx, al
1:  in al, dx
    and al, 0x88
    cmp al, 0x08                    /* not busy, and data ready */
    jne 1b
    mov dx, ATA_DATA
    mov ecx, 256
    rep insw
    inc ebx
    cmp edi, offset image_end
    jb read_sector

    mov edi, offset image_end
    mov ecx, offset zeros_size
    xor eax, eax
    rep stosb
    call bare_main

segments:
    .quad 0, 0x00209a0000000000     /* none, and 64-bit code */
segments_pointer:
    .word 15
    .long segments

.org 510
    .word 0xaa55

.section .note.GNU-stack, "", @progbits

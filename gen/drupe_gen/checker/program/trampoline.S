/* checked_call(kernel, args, lanes): see runner.h. */
.intel_syntax noprefix

#define CANARIES 8
#define STALE_SLOTS 24 /* the saved registers and the red zone */
#define MXCSR_MODES 0xffc0
#define DIRECTION_FLAG 0x400

/* Sets `bit` of the result unless the last comparison found equality. */
.macro require_equal bit
    je 1f
    or eax, \bit
1:
.endm

.text
.globl checked_call
checked_call:
    .irp register, rbx, rbp, r12, r13, r14, r15
    push \register
    .endr
    push rax                       /* aligns the stack, and holds MXCSR */
    stmxcsr [rsp]
    mov rax, [rip + garbage]
    .rept CANARIES
    push rax
    .endr
    mov [rip + stack], rsp
    lea r8, [rsp - 8 * STALE_SLOTS] /* or a missing store would find what the last call left */
1:  mov [r8], rax
    add r8, 8
    cmp r8, rsp
    jne 1b

    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    vpcmpeqd ymm\n, ymm\n, ymm\n   /* NaNs, with dirty upper halves */
    .endr
    cmp edx, 16
    jne 2f
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, \
            16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31
    vpternlogd zmm\n, zmm\n, zmm\n, 0xff
    .endr
    .irp n, 1, 2, 3, 4, 5, 6, 7
    kmovw k\n, eax
    .endr
2:
    .irp n, 1, 3, 5, 7, 9, 11, 13, 15
    vpsrld ymm\n, ymm\n, 2         /* nearly 2, so that neighbours differ */
    .endr
    mov [rip + kernel], rdi
    mov rdi, rsi
    .irp register, rcx, rdx, rsi, r8, r9, r10, r11
    mov \register, rax
    .endr
    .irp register, rbx, rbp, r12, r13, r14, r15
    inc rax                        /* each its own value, to catch pops in the wrong order */
    mov \register, rax
    .endr
    call [rip + kernel]

    xor eax, eax
    cmp rsp, [rip + stack]
    require_equal 1
    mov rsp, [rip + stack]
    mov rcx, [rip + garbage]
    .rept CANARIES
    pop rdx
    cmp rdx, rcx
    require_equal 4
    .endr
    .irp register, rbx, rbp, r12, r13, r14, r15
    inc rcx
    cmp \register, rcx
    require_equal 1
    .endr

    .irp n, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    vpor ymm0, ymm0, ymm\n
    .endr
    vextracti128 xmm0, ymm0, 1
    vptest xmm0, xmm0
    require_equal 2
    vzeroupper

    stmxcsr [rsp + 4]
    mov ecx, [rsp + 4]
    xor ecx, [rsp]
    test ecx, MXCSR_MODES
    require_equal 8
    ldmxcsr [rsp]
    pushfq
    pop rcx
    test ecx, DIRECTION_FLAG
    require_equal 8
    cld

    pop rcx
    .irp register, r15, r14, r13, r12, rbp, rbx
    pop \register
    .endr
    ret

.data
garbage: .quad 0x5aa5c33c69966d29 /* not a valid address */
kernel: .quad 0
stack: .quad 0

.section .note.GNU-stack, "", @progbits

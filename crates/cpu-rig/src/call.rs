//! Calls generated code with a mark in each register that the C convention says it must preserve. An unoptimised caller
//! keeps little in those registers, so it would not notice what an optimised one on a real chip does.
//!
//! The guest program under qemu includes this file too.

#![allow(unsafe_code)]

/// Runs one work item.
///
/// # Safety
/// `function` is the address of generated code for this processor, and the other three are what that code expects.
pub unsafe fn call(function: usize, words: &[usize], item: usize, scratch: usize) -> Result<(), &'static str> {
    // SAFETY: the caller's promise.
    let changed = unsafe { changed_bits(words.as_ptr(), item, scratch, function) };
    if changed == 0 { Ok(()) } else { Err("the code changed a register that belongs to its caller") }
}

// In each of these, `\+` counts the trips of `.irp`, which gives each register a mark of its own.

#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
unsafe extern "C" fn changed_bits(words: *const usize, item: usize, scratch: usize, function: usize) -> usize {
    std::arch::naked_asm!(
        r".irp saved, rbx, rbp, r12, r13, r14, r15
            push \saved
            mov \saved, 700 + \+
        .endr
        sub rsp, 8
        call rcx
        add rsp, 8
        xor eax, eax
        .irp saved, r15, r14, r13, r12, rbp, rbx
            sub \saved, 705 - \+
            or rax, \saved
            pop \saved
        .endr
        ret"
    )
}

#[cfg(target_arch = "aarch64")]
#[unsafe(naked)]
unsafe extern "C" fn changed_bits(words: *const usize, item: usize, scratch: usize, function: usize) -> usize {
    std::arch::naked_asm!(
        r"sub sp, sp, #160
        str x30, [sp, #152]
        .irp saved, x19, x20, x21, x22, x23, x24, x25, x26, x27, x28, x29
            str \saved, [sp, #8 * \+]
            mov \saved, #700 + \+
        .endr
        .irp saved, d8, d9, d10, d11, d12, d13, d14, d15
            str \saved, [sp, #88 + 8 * \+]
            mov x9, #800 + \+
            fmov \saved, x9
        .endr
        blr x3
        mov x0, #0
        .irp saved, x19, x20, x21, x22, x23, x24, x25, x26, x27, x28, x29
            sub x9, \saved, #700 + \+
            orr x0, x0, x9
            ldr \saved, [sp, #8 * \+]
        .endr
        .irp saved, d8, d9, d10, d11, d12, d13, d14, d15
            fmov x9, \saved
            sub x9, x9, #800 + \+
            orr x0, x0, x9
            ldr \saved, [sp, #88 + 8 * \+]
        .endr
        ldr x30, [sp, #152]
        add sp, sp, #160
        ret"
    )
}

#[cfg(target_arch = "riscv64")]
#[unsafe(naked)]
unsafe extern "C" fn changed_bits(words: *const usize, item: usize, scratch: usize, function: usize) -> usize {
    std::arch::naked_asm!(
        r"addi sp, sp, -208
        sd ra, 192(sp)
        .rept 12
            sd s\+, 8 * \+(sp)
            fsd fs\+, 96 + 8 * \+(sp)
            li s\+, 700 + \+
            li t0, 800 + \+
            fmv.d.x fs\+, t0
        .endr
        jalr a3
        li a0, 0
        .rept 12
            addi t0, s\+, -700 - \+
            or a0, a0, t0
            fmv.x.d t0, fs\+
            addi t0, t0, -800 - \+
            or a0, a0, t0
            ld s\+, 8 * \+(sp)
            fld fs\+, 96 + 8 * \+(sp)
        .endr
        ld ra, 192(sp)
        addi sp, sp, 208
        ret"
    )
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "riscv64")))]
unsafe fn changed_bits(_: *const usize, _: usize, _: usize, _: usize) -> usize {
    unimplemented!("the callee-saved registers of {} are not listed", std::env::consts::ARCH)
}

//! The emulated machine's ROM. It enters 64-bit mode, makes the calls that the image lists, and stops.

#![allow(unsafe_code)]

use super::image::{CALLS, END, PAGE_TABLES, STACK_TOP};

const ROM_BYTES: usize = 0x1_0000;
/// Where the ROM appears below the first megabyte.
const ROM: usize = 0xf_0000;
/// Written to the console after each call.
pub const PROGRESS: u8 = 1;

std::arch::global_asm!(
    ".pushsection .rodata",
    ".balign 16",
    ".globl rtvm_rig_firmware",
    "rtvm_rig_firmware:",
    ".code16",
    "lgdtl %cs:(.Ldescriptors - rtvm_rig_firmware)",
    "mov $0x11, %eax",
    "mov %eax, %cr0",
    "ljmpl $8, ${rom} + .Lprotected - rtvm_rig_firmware",

    ".code32",
    ".Lprotected:",
    "mov $24, %eax",
    "mov %eax, %ds",
    "mov %eax, %es",
    "mov %eax, %ss",
    // Bochs reads the image into its memory in one piece, but hands that memory out in the order of first touches.
    "mov ${page_tables}, %eax",
    "1: mov (%eax), %edx",
    "add $0x1000, %eax",
    "cmp {end}, %eax",
    "jb 1b",
    // PAE, SSE and XSAVE; the state of AVX-512; long mode; paging, with read-only pages enforced.
    "mov $0x40620, %eax",
    "mov %eax, %cr4",
    "xor %ecx, %ecx",
    "xor %edx, %edx",
    "mov $0xe7, %eax",
    "xsetbv",
    "mov $0xc0000080, %ecx",
    "mov $0x100, %eax",
    "wrmsr",
    "mov ${page_tables}, %eax",
    "mov %eax, %cr3",
    "mov $0x80010033, %eax",
    "mov %eax, %cr0",
    "ljmp $16, ${rom} + .Llong - rtvm_rig_firmware",

    ".code64",
    ".Llong:",
    "mov ${stack_top}, %esp",
    "mov {calls}, %rbx",
    "jmp 4f",
    // A call is five words: the function, its arguments, its items, and the address and size of its scratch.
    "1: xor %ebp, %ebp",
    "jmp 3f",
    "2: mov 24(%rbx), %rdi",
    "mov 32(%rbx), %rcx",
    "shr $2, %rcx",
    "mov $-1, %eax",
    "rep stosl",
    "mov 8(%rbx), %rdi",
    "mov %rbp, %rsi",
    "mov 24(%rbx), %rdx",
    "call *(%rbx)",
    "inc %rbp",
    "3: cmp 16(%rbx), %rbp",
    "jb 2b",
    "mov ${progress}, %al",
    "out %al, $0xe9",
    "add $40, %rbx",
    "4: cmpq $0, (%rbx)",
    "jne 1b",
    // This returns to Bochs's debugger.
    "xchg %bx, %bx",
    "ud2",

    // Flat segments: 32-bit code, 64-bit code, data.
    ".balign 8",
    ".Lsegments: .quad 0, 0x00cf9b000000ffff, 0x00af9b000000ffff, 0x00cf93000000ffff",
    ".Ldescriptors: .word 31",
    ".long {rom} + .Lsegments - rtvm_rig_firmware",
    // The processor starts here, with a far jump to the ROM's first byte.
    ".org rtvm_rig_firmware + {rom_bytes} - 16",
    ".byte 0xea",
    ".word 0, {rom} >> 4",
    ".org rtvm_rig_firmware + {rom_bytes}",
    ".popsection",
    rom = const ROM,
    rom_bytes = const ROM_BYTES,
    page_tables = const PAGE_TABLES,
    end = const END,
    calls = const CALLS,
    stack_top = const STACK_TOP,
    progress = const PROGRESS,
    options(att_syntax),
);

unsafe extern "C" {
    #[link_name = "rtvm_rig_firmware"]
    pub safe static FIRMWARE: [u8; ROM_BYTES];
}

// Preloaded into tract, which learns of vectors only by `riscv_hwprobe`. qemu 7.2 takes plugins, but lacks that call.

#define _GNU_SOURCE
#include <dlfcn.h>

enum { HWPROBE = 258, KEY_EXTENSIONS = 4, HAS_V = 1 << 2 };

long syscall(long number, long a, long b, long c, long d, long e, long f) {
    if (number != HWPROBE) {
        long (*real)(long, ...) = dlsym(RTLD_NEXT, "syscall");
        return real(number, a, b, c, d, e, f);
    }
    for (long *pair = (long *)a; b > 0; b--, pair += 2) {
        pair[1] = pair[0] == KEY_EXTENSIONS ? HAS_V : 0;
    }
    return 0;
}

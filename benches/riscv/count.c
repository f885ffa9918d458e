// A qemu plugin that prints how many instructions the guest executed. Debian ships no header for the interface.

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

struct block;
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*translated)(uint64_t, struct block *));
void qemu_plugin_register_vcpu_tb_exec_cb(struct block *, void (*executed)(unsigned, void *), int flags, void *data);
void qemu_plugin_register_atexit_cb(uint64_t id, void (*exited)(uint64_t, void *), void *data);
size_t qemu_plugin_tb_n_insns(const struct block *);

int qemu_plugin_version = 1;
static _Atomic uint64_t total;

static void executed(unsigned core, void *instructions) { total += (uintptr_t)instructions; }

static void translated(uint64_t id, struct block *block) {
    qemu_plugin_register_vcpu_tb_exec_cb(block, executed, 0, (void *)qemu_plugin_tb_n_insns(block));
}

static void exited(uint64_t id, void *data) {
    printf("\ninstructions %lu\n", total);
    fflush(stdout);
}

int qemu_plugin_install(uint64_t id, const void *info, int count, char **arguments) {
    qemu_plugin_register_vcpu_tb_trans_cb(id, translated);
    qemu_plugin_register_atexit_cb(id, exited, NULL);
    return 0;
}

#include "base/io.h"
#include "keeper/governor.h"
#include "vmm/driver.h"

#include <fcntl.h>

/* No guest can make a sound VMM outgrow its memory, so a program that only grows stands in for a faulty one.
 */
static void test_memory(void)
{
    static Vmm vmm;
    g_autoptr(GError) error = NULL;
    SpawnSpec spec = { .argv = (const char *[]){ "tail", "/dev/zero", NULL } };
    g_assert_true(child_spawn(&vmm.process, &spec, &error));
    g_autofree char *usage = g_strdup_printf("/proc/%d/statm", vmm.process.pid);
    vmm.usage_fd = open(usage, O_RDONLY | O_CLOEXEC);

    static const KeeperLimits limits = { .cpu_us_per_second = US_PER_SECOND / 4, .memory_bytes = 128 * MIB };
    static Latch *broken;
    broken = latch_new();
    g_assert_true(governor_start(&vmm, &limits, broken, &error));
    Ctx ctx = ctx_with_timeout(ctx_background(), 20 * MS_PER_SECOND);
    bool stopped = ctx_wait_latch(&ctx, broken, &error);
    uint64_t taken_bytes = usage_private_bytes(vmm.usage_fd);
    child_clear(&vmm.process);

    g_assert_true(stopped);
    g_assert_cmpuint(taken_bytes, >, limits.memory_bytes / 2);
    g_assert_nonnull(strstr(latch_cause(broken)->message, "128 MiB"));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/governor/memory", test_memory);
    return g_test_run();
}

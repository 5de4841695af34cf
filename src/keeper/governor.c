/* It sleeps on the VMM's CPU clock, so an idle sandbox never wakes it, and a busy one does often. Memory is
 * looked at then too, since a guest cannot take any without running. */
#include "keeper/governor.h"

#include "base/cleanup.h"
#include "base/confine.h"
#include "base/io.h"
#include "base/thread.h"
#include "base/throttle.h"

#include <fcntl.h>
#include <inttypes.h>
#include <time.h>

#define SLICE_NS (20 * 1000 * 1000L)

typedef struct {
    Vmm *vmm;
    clockid_t vmm_clock;
    Throttle cpu;
    uint64_t memory_bytes;
    int vmm_usage_fd, own_usage_fd;
    Latch *broken;
} Governor;

static uint64_t used_us(clockid_t clock)
{
    struct timespec used = { 0 };
    clock_gettime(clock, &used);
    return (uint64_t)(used.tv_sec * US_PER_SECOND + used.tv_nsec / 1000);
}

static bool check_memory(const Governor *governor, GError **error)
{
    return !governor->memory_bytes ||
           usage_private_bytes(governor->vmm_usage_fd) + usage_private_bytes(governor->own_usage_fd) <=
               governor->memory_bytes ||
           fail(error, BERTH_ERROR_TOO_LARGE,
                "the VMM and the keeper took more than their %" PRIu64 " MiB of the host's memory",
                governor->memory_bytes / MIB);
}

static void govern(void *data)
{
    Governor *governor = data;
    g_autoptr(GError) error = NULL;
    for (uint64_t charged_us = 0; check_memory(governor, &error);) {
        /* This fails once the VMM has gone. */
        int failure =
            clock_nanosleep(governor->vmm_clock, 0, &(struct timespec){ .tv_nsec = SLICE_NS }, NULL);
        uint64_t total_us = used_us(governor->vmm_clock) + used_us(CLOCK_PROCESS_CPUTIME_ID);
        if ((failure && failure != EINTR) || total_us < charged_us)
            return;
        int64_t owed_ms = throttle_charge_us(&governor->cpu, total_us - charged_us) / US_PER_MS;
        charged_us = total_us;
        if (owed_ms > 0) {
            vmm_hold(governor->vmm, true);
            ctx_sleep(ctx_background(), MIN(owed_ms, MS_PER_SECOND), NULL);
            vmm_hold(governor->vmm, false);
        }
    }
    latch_fire(governor->broken, error);
}

bool governor_start(Vmm *vmm, const KeeperLimits *limits, Latch *broken, GError **error)
{
    if (limits->threads && !confine_limit_threads(limits->threads))
        return fail_errno(error, "cannot limit the keeper's threads");
    if (!limits->cpu_us_per_second && !limits->memory_bytes)
        return true;
    static Governor governor;
    governor = (Governor){ vmm, .memory_bytes = limits->memory_bytes, .broken = broken };
    throttle_init(&governor.cpu, limits->cpu_us_per_second);
    if ((governor.own_usage_fd = open("/proc/self/statm", O_RDONLY | O_CLOEXEC)) < 0)
        return fail_errno(error, "cannot watch the keeper's memory");
    return vmm_cpu_clock(vmm, &governor.vmm_clock, error) &&
           (governor.vmm_usage_fd = vmm_open_usage(vmm, error)) >= 0 &&
           thread_start(NULL, "governor", govern, &governor, error);
}

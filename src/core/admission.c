#include "core/admission.h"

#include "base/cleanup.h"
#include "core/host.h"

#include <inttypes.h>

/* Whatever the sums say, a new VMM needs real memory, and so do the sandboxes that are running. */
#define AVAILABLE_MIN_MIB 256

struct Admission {
    uint64_t host_mib, limit_mib;
    pthread_mutex_t lock;
    uint64_t committed_mib;
};

Admission *admission_new(const Config *config)
{
    Admission *admission = g_new0(Admission, 1);
    pthread_mutex_init(&admission->lock, NULL);
    admission->host_mib = config->capacity.memory_mib ? config->capacity.memory_mib : host_memory().total_mib;
    admission->limit_mib = (uint64_t)((double)admission->host_mib * config->capacity.overcommit);
    return admission;
}

void admission_free(Admission *admission)
{
    pthread_mutex_destroy(&admission->lock);
    g_free(admission);
}

static bool take(Admission *admission, uint64_t memory_mib, bool only_check, GError **error)
{
    uint64_t available_mib = host_memory().available_mib;
    if (available_mib < AVAILABLE_MIN_MIB)
        return fail(error, BERTH_ERROR_CAPACITY,
                    "the host has only %" PRIu64
                    " MiB of memory available; delete a sandbox or try again later",
                    available_mib);

    hold_lock(&admission->lock);
    if (admission->committed_mib + memory_mib > admission->limit_mib)
        return fail(error, BERTH_ERROR_CAPACITY,
                    "the host is full: %" PRIu64 " of %" PRIu64
                    " MiB are committed, and this sandbox needs %" PRIu64
                    "; delete a sandbox, or raise [capacity] overcommit",
                    admission->committed_mib, admission->limit_mib, memory_mib);
    if (!only_check)
        admission->committed_mib += memory_mib;
    return true;
}

bool admission_reserve(Admission *admission, uint32_t memory_mib, GError **error)
{
    uint64_t most_mib = MIN(admission->host_mib, admission->limit_mib);
    if (memory_mib > most_mib)
        return fail_field(error, BERTH_ERROR_INVALID, "resources.memory_mib",
                          "%u MiB of memory is more than this host can give; ask for at most %" PRIu64,
                          memory_mib, most_mib);
    return take(admission, memory_mib, false, error);
}

bool admission_has_room(Admission *admission, uint64_t memory_mib)
{
    return take(admission, memory_mib, true, NULL);
}

void admission_assume(Admission *admission, uint32_t memory_mib)
{
    hold_lock(&admission->lock);
    admission->committed_mib += memory_mib;
}

void admission_release(Admission *admission, uint32_t memory_mib)
{
    hold_lock(&admission->lock);
    g_assert(admission->committed_mib >= memory_mib);
    admission->committed_mib -= memory_mib;
}

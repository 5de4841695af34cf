#include "vmm/cpu.h"

#include <cpuid.h>
#include <glib.h>
#include <string.h>
#include <time.h>
#include <x86intrin.h>

#define CALIBRATION_US 20000
#define SAMPLE_TRIES 50

typedef struct {
    unsigned eax, ebx, ecx, edx;
} Leaf;

static Leaf leaf(unsigned number)
{
    Leaf out = { 0 };
    __get_cpuid_count(number, 0, &out.eax, &out.ebx, &out.ecx, &out.edx);
    return out;
}

bool cpu_has_virtualization(void)
{
    bool vmx = leaf(1).ecx & (1U << 5), svm = leaf(0x80000001).ecx & (1U << 2);
    return vmx || svm;
}

bool cpu_is_emulated(void)
{
    Leaf hypervisor;
    __cpuid(0x40000000, hypervisor.eax, hypervisor.ebx, hypervisor.ecx, hypervisor.edx);
    return memcmp(&hypervisor.ebx, "TCGT", 4) == 0;
}

char *cpu_model(void)
{
    Leaf brand[] = { leaf(0x80000002), leaf(0x80000003), leaf(0x80000004) };
    g_autofree char *name = g_strndup((const char *)brand, sizeof brand);

    Leaf basic = leaf(1), extended = leaf(7), more = leaf(0x80000001);
    unsigned features[] = { basic.eax, basic.ecx, basic.edx, extended.ebx, extended.ecx, more.ecx, more.edx };
    g_autofree char *sum =
        g_compute_checksum_for_data(G_CHECKSUM_SHA256, (guchar *)features, sizeof features);
    return g_strdup_printf("%s (%.8s)", g_strstrip(name), sum);
}

typedef struct {
    uint64_t ticks;
    int64_t ns;
} Sample;

/* Reads both clocks at one instant: of many tries, the one that was interrupted least. */
static Sample sample(void)
{
    Sample best = { 0 };
    uint64_t best_spread = UINT64_MAX;
    for (int i = 0; i < SAMPLE_TRIES; i++) {
        struct timespec now;
        uint64_t before = __rdtsc();
        clock_gettime(CLOCK_MONOTONIC_RAW, &now);
        uint64_t spread = __rdtsc() - before;
        if (spread < best_spread) {
            best_spread = spread;
            best = (Sample){ before + spread / 2, now.tv_sec * 1000000000 + now.tv_nsec };
        }
    }
    return best;
}

uint32_t cpu_tsc_khz(void)
{
    static _Atomic uint32_t khz;
    if (!khz) {
        Sample first = sample();
        g_usleep(CALIBRATION_US);
        Sample second = sample();
        khz = (uint32_t)((double)(second.ticks - first.ticks) * 1e6 / (double)(second.ns - first.ns));
    }
    return khz;
}

uint32_t cpu_tsc_nominal_mhz(void)
{
    /* Real rates cluster at and just under round numbers, so the steps fall away from those. */
    return (cpu_tsc_khz() + 7300) / 10000 * 10;
}

/* Facts about the host's x86-64 processor. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Whether it offers VT-x or AMD-V. Some hosts have a /dev/kvm without either, which runs no stock kernel. */
bool cpu_has_virtualization(void);
/* Whether it is QEMU's emulation of one. */
bool cpu_is_emulated(void);
/* Its name, and a checksum of the features that a guest under KVM would see. */
char *cpu_model(void);
/* The rate of the time-stamp counter. The first call takes 20 ms. */
uint32_t cpu_tsc_khz(void);
/* The same, rounded so that every measurement on one host gives one answer. */
uint32_t cpu_tsc_nominal_mhz(void);

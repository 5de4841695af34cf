/* Decides whether the host has room for a sandbox.
 *
 * Each sandbox commits its whole memory size, although it shares its base's pages and uses only what it
 * writes. So the commitments may add up to the host's memory times `[capacity] overcommit`. */
#pragma once

#include "core/config.h"

typedef struct Admission Admission;

Admission *admission_new(const Config *config);
void admission_free(Admission *admission);

/* Fails with INVALID if the host could never run it, and with CAPACITY if it cannot now. */
bool admission_reserve(Admission *admission, uint32_t memory_mib, GError **error);
/* For a sandbox that is already running. */
void admission_assume(Admission *admission, uint32_t memory_mib);
void admission_release(Admission *admission, uint32_t memory_mib);
/* Whether this much more would be admitted now. */
bool admission_has_room(Admission *admission, uint64_t memory_mib);

/* The findings, as the JSON that docs/verify.md describes. */
#pragma once

#include "base/cleanup.h"
#include "core/config.h"

typedef enum {
    OUTCOME_PASSED,
    OUTCOME_FAILED,      /* what should be refused got through */
    OUTCOME_UNPROVEN,    /* its twin did not get through either, so the refusal shows nothing */
    OUTCOME_OPENED,      /* by the operator's settings, on purpose */
    OUTCOME_NOT_CHECKED, /* it cannot be, without the real network */
    OUTCOME_COUNT,
} Outcome;

Outcome outcome_of(bool twin_got_through, bool got_through);

/* Notes the time, and the settings that matter while they are still the operator's. */
json_t *report_new(const Config *config);
/* `name` is "area.check". `detail` is NULL, or the evidence, which may be any bytes. */
void report_add(json_t *report, const char *name, const char *rule, Outcome outcome, const char *detail);
/* Adds the mode, the counts and the verdict. */
void report_finish(json_t *report, const VmmHost *vmm);

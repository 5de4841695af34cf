/* What E2B's clients call a template: [namespace/]name[:tag], or the id of a snapshot. A template's id is its
 * name, and the namespace is ignored, since an organization sees only its own. */
#pragma once

#include "base/uuid.h"

#define E2B_TAG_DEFAULT "default"

typedef struct {
    char *name;
    char *tag;     /* or NULL */
    char *whole;   /* as the core takes it */
    Uuid snapshot; /* nil unless it names one */
} E2bReference;

void e2b_reference_parse(const char *text, E2bReference *reference);
void e2b_reference_clear(E2bReference *reference);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(E2bReference, e2b_reference_clear)

char *e2b_snapshot_reference(const Uuid *snapshot);
/* One of the core's tags, as clients spell it. */
const char *e2b_tag(const char *tag);

/* A base is a template that was booted once, at one size, and frozen. Machines start from it without booting,
 * and share its memory until they write to it. */
#pragma once

#include "core/machine.h"
#include "core/templates.h"

/* Immutable. */
typedef struct {
    Template *template;
    VmmHost *host;
    Resources resources;
    int memory_fd; /* sealed */
    int state_fd, disk_changes_fd;
} Base;

/* Loads it from the data directory, or boots it and keeps it there. */
Base *base_open(Core *core, const Ctx *ctx, Template *template, const VmmHost *host, Resources resources,
                const Progress *progress, GError **error);
Base *base_ref(Base *base);
void base_unref(Base *base);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Base, base_unref)

/* A running machine that still has the base's identity: see prime_identity(). */
Machine *base_start_machine(Core *core, const Ctx *ctx, const Base *base, GError **error);

/* Removes what a killed server left half written, and all but the most recently used. For start-up. */
void bases_tidy(Core *core);

/* A base is a template that was booted once, at one size, and frozen. Machines start from it without booting,
 * and share its memory until they write to it. */
#pragma once

#include "base/progress.h"
#include "core/memory_image.h"
#include "core/start.h"

/* Immutable. */
typedef struct {
    Template *template;
    VmmHost *host;
    Digest key; /* of its row */
    Key root;
    Manifest *manifest;
    MemoryImage *image; /* held so that it stays loaded */
} Base;

/* Loads it from the store, or boots it and keeps it there. `model` is NULL, or a base of the same template at
 * another size, whose files need not be stored again. */
Base *base_open(Core *core, Template *template, const VmmHost *host, Resources resources, const Base *model,
                const Progress *progress, GError **error);
Base *base_ref(Base *base);
void base_unref(Base *base);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Base, base_unref)

Machine *base_start_machine(Core *core, const Ctx *ctx, const Base *base, GError **error);

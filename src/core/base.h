/* A base is a template that was booted once, at one size, and frozen. Machines start from it without booting,
 * and share its memory until they write to it. */
#pragma once

#include "base/progress.h"
#include "core/memory_image.h"
#include "core/start.h"
#include "core/template_config.h"

/* Immutable. */
typedef struct {
    Template *template; /* always the default's */
    VmmHost *host;
    Digest key; /* of its row */
    Uuid org;   /* nil for the templates that all may use */
    Key root;
    Manifest *manifest;
    TemplateConfig *config;
    MemoryImage *image; /* held so that it stays loaded */
} Base;

typedef struct {
    Uuid org;
    const char *template_name, *digest; /* with no digest, it is `base` or the code interpreter */
    Resources resources;
    const char *runtime; /* the VMM that is preferred, or NULL */
} BaseName;

/* Loads it from the store, or boots it and keeps it there. `model` is NULL, or a base of the same template at
 * another size, whose files need not be stored again. */
Base *base_open(Core *core, Template *template, const VmmHost *host, Resources resources, const Base *model,
                const Progress *progress, GError **error);
Base *base_ref(Base *base);
void base_unref(Base *base);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Base, base_unref)

Machine *base_start_machine(Core *core, const Ctx *ctx, const Base *base, GError **error);

/* The rest is for freeze.c. */

/* Warms a machine that has booted from `unbooted`, pauses it, and gives the manifest of its base. */
Manifest *base_freeze(Core *core, const Ctx *ctx, const Template *template, Machine *machine,
                      const Manifest *unbooted, StoreWriter *writer, GError **error);
/* One that has yet to be loaded. */
Base *base_new(Template *template, const VmmHost *host, const Uuid *org, Digest key);
/* The root of the one that is kept under this key. Fails with NOT_FOUND. */
GBytes *base_find(Core *core, const Digest *key, GError **error);
/* Just fails if `root` is NULL. */
bool base_load(Core *core, Base *base, GBytes *root, GError **error);

/* A manifest is all that it takes to start a machine. It is a chunk, so its key reaches everything it names.
 *
 * A template is a manifest that has never run. A base adds `shared_memory` and `state`. A snapshot adds the
 * `memory` and `disk` that differ, and is complete without the snapshots before it. One with no `state`
 * boots. */
#pragma once

#include "catalog/sandboxes.h"
#include "store/tree.h"

#define MANIFEST_FORMAT_VERSION 1

typedef struct {
    char *template_name;
    char *template_digest; /* "sha256:HEX" */
    char *user;
    Blob kernel, initramfs, system_disk, template_disk;
    Digest system_disk_digest;
    uint32_t guest_protocol; /* that the agent in the initramfs speaks */

    Resources resources;
    Tree disk; /* over template_disk, and zeros beyond its end */

    Blob state;          /* the VMM's */
    char *fingerprint;   /* of the VMM and CPU that can load it, or that a machine booted from this runs on */
    Tree shared_memory;  /* over zeros */
    Tree memory;         /* over shared_memory */
    uint32_t generation; /* the keeper's own state: see KeeperLaunch */
    Blob names;          /* and the addresses that its DNS has handed out */

    Uuid sandbox; /* whose identity the guest has; nil in a base */
    Blob env;     /* that sandbox's variables, packed as a StringList is */

    Digest template_disk_digest; /* if that is a copy of a file in the cache; otherwise zeros */
    Tree built_disk;             /* `disk` as the template's steps left it, from which another size boots */
    Blob config;                 /* the template's variables, directory and commands; empty for `base` */
} Manifest;

Manifest *manifest_copy(const Manifest *manifest);
void manifest_free(Manifest *manifest);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Manifest, manifest_free)

bool manifest_has_memory(const Manifest *manifest);
/* Leaves the disk alone, so that it boots. */
void manifest_drop_memory(Manifest *manifest);
/* An array of every Tree that it names, those of blobs too. */
GArray *manifest_trees(const Manifest *manifest);

/* A NULL string is stored as "". */
bool manifest_put(StoreWriter *writer, const Ctx *ctx, const Manifest *manifest, Key *root, GError **error);
/* Fails with CORRUPT, or with UNSUPPORTED, naming the version, if a newer Berth wrote it. */
Manifest *manifest_get(Store *store, const Ctx *ctx, const Key *root, GError **error);

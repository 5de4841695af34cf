/* Runs build.sh, which makes the system images.
 *
 * It runs in mount and PID namespaces of its own, so however it ends, no process or mount stays behind. An
 * ordinary user also gets a user namespace, whose other ids are the user's subordinate ones. */
#pragma once

#include "base/crypto.h"
#include "base/ctx.h"
#include "base/embed.h"
#include "base/progress.h"

typedef struct {
    const char *name;
    const Embedded *contents;
} RecipeFile;

typedef struct {
    const char *suite;
    const char *mirror;   /* NULL: as host_apt_sources() says */
    const char *work_dir; /* must not exist; the images appear in its `out` */
    const char *log_path;
    int lock_fd; /* stays open for as long as the build runs, even if we are killed */
    /* NULL for the system images. Otherwise other files, ended by an empty one, whose build.sh is given
     * `input_fd` as descriptor 4. */
    const RecipeFile *recipe;
    int input_fd;
} ImageBuild;

/* Changes with the recipe and with either argument. */
Digest image_build_key(const char *suite, const char *mirror);

/* Whether this user can build here. Fails with PRECONDITION, naming the fix. */
bool image_build_check(const Ctx *ctx, GError **error);
/* Takes the lock that goes with a work directory, and says so if it must wait. */
int image_build_lock(const Ctx *ctx, const char *path, const Progress *progress, GError **error);
bool image_build_run(const ImageBuild *build, const Ctx *ctx, const Progress *progress, GError **error);
/* Removes a work directory, whose files may belong to subordinate ids. A missing one is no error. */
bool image_build_remove(const char *work_dir, GError **error);

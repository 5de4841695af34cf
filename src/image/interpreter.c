/* The cache holds, under `images/interpreter`, a `work`, a `lock` and a `build.log` as system.c describes,
 * and the finished disks as `disks/TIME-KEY`. */
#include "image/interpreter.h"

#include "base/cleanup.h"
#include "base/fs.h"
#include "base/log.h"
#include "image/build.h"
#include "image/host_apt.h"

#include <inttypes.h>

#define DISKS_KEPT 2

extern const Embedded image_extend_script, interpreter_packages, interpreter_customize_script,
    interpreter_reseed_source;

static const RecipeFile recipe[] = {
    { "build.sh", &image_extend_script },
    { "packages", &interpreter_packages },
    { "customize.sh", &interpreter_customize_script },
    { "reseed.c", &interpreter_reseed_source },
    { 0 },
};

Digest interpreter_disk_key(const Digest *base_digest)
{
    g_autoptr(GString) inputs = g_string_new(digest_format(base_digest).text);
    for (const RecipeFile *file = recipe; file->name; file++)
        g_string_append_printf(inputs, "%c%s", 0, file->contents->data);
    return crypto_sha256(inputs->str, inputs->len);
}

static int open_disk(const char *disks_dir, const char *suffix)
{
    g_autoptr(GPtrArray) names = fs_list(disks_dir, NULL);
    for (unsigned i = 0; names && i < names->len; i++) {
        g_autofree char *path = g_build_filename(disks_dir, names->pdata[i], NULL);
        if (g_str_has_suffix(path, suffix))
            return fs_open_read(path, NULL);
    }
    return -1;
}

/* Those who use a disk have it open, so none needs to be spared. */
static bool prune(const char *disks_dir, const char *work_dir, GError **error)
{
    g_autoptr(GPtrArray) names = fs_list(disks_dir, error);
    for (unsigned i = 0; names && i + DISKS_KEPT < names->len; i++) {
        g_autofree char *path = g_build_filename(disks_dir, names->pdata[i], NULL);
        if (!fs_remove_tree(path, error))
            return false;
    }
    return names && image_build_remove(work_dir, error);
}

static int add_disk(const ImageBuild *build, const Ctx *ctx, const char *disks_dir, const char *suffix,
                    const Progress *progress, GError **error)
{
    bool built = image_build_check(ctx, error) && image_build_remove(build->work_dir, error) &&
                 image_build_run(build, ctx, progress, error);
    g_autofree char *made = g_build_filename(build->work_dir, "out", "disk.ext4", NULL);
    g_autofree char *path = g_strdup_printf("%s/%016" PRId64 "%s", disks_dir, clock_wall_us(), suffix);
    int fd = built && fs_publish(made, path, error) ? fs_open_read(path, error) : -1;

    g_autoptr(GError) left_over = NULL;
    if (!prune(disks_dir, build->work_dir, &left_over))
        log_warning("cannot tidy the image cache: %s", left_over->message);
    return fd;
}

int interpreter_disk_open(const ImageSettings *settings, const Ctx *ctx, int base_fd,
                          const Digest *base_digest, const Progress *progress, GError **error)
{
    Digest key = interpreter_disk_key(base_digest);
    g_autofree char *suffix = g_strdup_printf("-%.16s", digest_format(&key).text);
    g_autofree char *home = g_build_filename(settings->cache_dir, "images", "interpreter", NULL);
    g_autofree char *disks_dir = g_build_filename(home, "disks", NULL);
    int fd = open_disk(disks_dir, suffix);
    if (fd >= 0 || !fs_make_dirs(disks_dir, error))
        return fd;

    g_autofree char *lock_path = g_build_filename(home, "lock", NULL);
    auto_fd int lock_fd = image_build_lock(ctx, lock_path, progress, error);
    if (lock_fd < 0 || (fd = open_disk(disks_dir, suffix)) >= 0)
        return fd;

    g_autofree char *suite = settings->suite ? g_strdup(settings->suite) : host_apt_default_suite();
    g_autofree char *work_dir = g_build_filename(home, "work", NULL);
    g_autofree char *log_path = g_build_filename(home, "build.log", NULL);
    ImageBuild build = { suite, settings->mirror, work_dir, log_path, lock_fd, recipe, base_fd };
    return add_disk(&build, ctx, disks_dir, suffix, progress, error);
}

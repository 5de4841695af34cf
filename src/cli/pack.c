#include "cli/pack.h"

#include "base/cleanup.h"
#include "base/fs.h"
#include "cli/cli.h"
#include "cli/transfer.h"

#include <fts.h>
#include <string.h>
#include <sys/stat.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(FTS, fts_close)

static bool pack_file(TarWriter *writer, const GuestEntry *entry, const char *path, const Ctx *ctx,
                      GError **error)
{
    auto_fd int fd = fs_open_read(path, error);
    return fd >= 0 && tar_writer_add(writer, entry, error) &&
           transfer_all(ctx, transfer_source(&fd), transfer_member_sink(writer), error);
}

static bool pack_node(TarWriter *writer, const FTSENT *node, const char *name, const Ctx *ctx, GError **error)
{
    if (node->fts_info == FTS_DP)
        return true;
    if (node->fts_info == FTS_DNR || node->fts_info == FTS_ERR || node->fts_info == FTS_NS) {
        errno = node->fts_errno;
        return fail_errno(error, "cannot read %s", node->fts_path);
    }
    const struct stat *info = node->fts_statp;
    GuestEntry entry = {
        .path = name,
        .mode = info->st_mode,
        .size_bytes = (uint64_t)info->st_size,
        .modified_us = info->st_mtime * US_PER_SECOND,
    };
    if (S_ISDIR(info->st_mode))
        return tar_writer_add(writer, &entry, error);
    if (S_ISREG(info->st_mode))
        return pack_file(writer, &entry, node->fts_path, ctx, error);
    if (S_ISLNK(info->st_mode)) {
        g_autofree char *target = g_file_read_link(node->fts_path, error);
        entry.link_target = target;
        return target && tar_writer_add(writer, &entry, error);
    }
    cli_say("left out %s, which is not a file, a directory or a link", node->fts_path);
    return true;
}

bool pack_tree(const char *directory, const Ctx *ctx, ByteSink archive, GError **error)
{
    /* With this ending a link to a directory is followed, and each path ends in "." or "./NAME". */
    g_autofree char *root = g_build_filename(directory, ".", NULL);
    g_autoptr(FTS) walk = fts_open((char *[]){ root, NULL }, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
    if (!walk)
        return fail_errno(error, "cannot read %s", directory);
    g_autoptr(TarWriter) writer = tar_writer_new(ctx, archive, error);
    if (!writer)
        return false;

    for (const FTSENT *node; (node = fts_read(walk));)
        if (!pack_node(writer, node, node->fts_path + strlen(root) - 1, ctx, error))
            return false;
    return errno == 0 ? tar_writer_finish(writer, error) : fail_errno(error, "cannot read %s", directory);
}

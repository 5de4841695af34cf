#include "base/fs.h"
#include "cli/cp.h"
#include "cli/pack.h"
#include "cli/transfer.h"

#include <string.h>
#include <sys/stat.h>

#define TAR_TYPE "application/x-tar"

static bool send_fd(void *fd, const Ctx *ctx, ByteSink body, GError **error)
{
    return transfer_all(ctx, transfer_source(fd), body, error);
}

static bool send_tree(void *directory, const Ctx *ctx, ByteSink body, GError **error)
{
    return pack_tree(directory, ctx, body, error);
}

static bool upload_stream(const Copy *copy, const char *guest_path, GError **error)
{
    int fd = STDIN_FILENO;
    if (isatty(fd))
        return fail(error, BERTH_ERROR_INVALID, "- reads a tar archive: pipe one in");
    g_autoptr(GString) target = copy_target(copy, guest_path, true);
    return remote_upload(copy->remote, copy->ctx, target->str, TAR_TYPE, send_fd, &fd, error);
}

static bool upload_tree(const Copy *copy, const char *host_path, const char *guest_path, GError **error)
{
    g_autoptr(GString) target = copy_target(copy, guest_path, true);
    return remote_upload(copy->remote, copy->ctx, target->str, TAR_TYPE, send_tree, (char *)host_path, error);
}

static bool upload_file(const Copy *copy, const char *host_path, mode_t mode, const char *guest_path,
                        GError **error)
{
    auto_fd int fd = fs_open_read(host_path, error);
    g_autoptr(GString) target = copy_target(copy, guest_path, false);
    if (S_ISREG(mode))
        g_string_append_printf(target, "&mode=%o", mode & ALLPERMS);
    return fd >= 0 && remote_upload(copy->remote, copy->ctx, target->str, "application/octet-stream", send_fd,
                                    &fd, error);
}

/* The path that the source is to have in the sandbox. */
static char *choose_destination(const Copy *copy, const char *host_path, bool is_tree, const char *guest_path,
                                GError **error)
{
    GuestEntry entry;
    g_autoptr(GError) missing = NULL;
    g_autofree char *found = copy_stat(copy, guest_path, &entry, &missing);
    if (!found && !error_is(missing, BERTH_ERROR_NOT_FOUND)) {
        fail_with(error, missing);
        return NULL;
    }
    if (found && S_ISDIR(entry.mode)) {
        g_autofree char *name = copy_source_name(host_path);
        return g_build_filename(found, name, NULL);
    }
    if (found && is_tree)
        return fail_null(error, BERTH_ERROR_CONFLICT, "cannot copy a directory onto the file %s", guest_path);
    if (!is_tree && g_str_has_suffix(guest_path, "/"))
        return fail_null(error, BERTH_ERROR_NOT_FOUND, "the sandbox has no directory %s", guest_path);
    return g_strdup(found ? found : guest_path);
}

bool copy_in(const Copy *copy, const char *host_path, const char *guest_path, GError **error)
{
    if (strcmp(host_path, "-") == 0)
        return upload_stream(copy, guest_path, error);
    struct stat info;
    if (stat(host_path, &info) < 0)
        return fail_errno(error, "cannot read %s", host_path);
    g_autofree char *destination =
        choose_destination(copy, host_path, S_ISDIR(info.st_mode), guest_path, error);
    if (!destination)
        return false;
    return S_ISDIR(info.st_mode) ? upload_tree(copy, host_path, destination, error)
                                 : upload_file(copy, host_path, info.st_mode, destination, error);
}

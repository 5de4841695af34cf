/* The user's own words choose the destination, and the sandbox only what goes below it. A source that is a
 * symbolic link is followed in the sandbox: were it copied, the next copy to that name could be led away. */
#include "cli/cp.h"
#include "cli/extract.h"
#include "cli/transfer.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

typedef struct {
    const Ctx *ctx;
    GuestEntry entry; /* a file's `size_bytes` is that of the body */
    bool size_known;
    const char *name; /* see copy_source_name() */
    ByteSource body;  /* a file's contents, or a directory's archive */
} Download;

static bool relay_tree(const Download *download, TarWriter *writer, GError **error)
{
    g_autoptr(TarReader) reader = tar_reader_new(download->ctx, download->body, error);
    const GuestEntry *entry;
    while (reader && tar_reader_next(reader, &entry, error)) {
        if (!entry)
            return true;
        GuestEntry renamed = *entry;
        g_autofree char *path = g_build_filename(download->name ? download->name : ".", entry->path, NULL);
        renamed.path = path;
        renamed.mode &= S_IFMT | ACCESSPERMS;
        if (!tar_writer_add(writer, &renamed, error) ||
            !transfer_all(download->ctx, tar_reader_contents(reader), transfer_member_sink(writer), error))
            return false;
    }
    return false;
}

static bool relay_file(const Download *download, TarWriter *writer, GError **error)
{
    GuestEntry entry = download->entry;
    entry.path = download->name;
    entry.mode &= S_IFMT | ACCESSPERMS;
    if (!download->size_known)
        return fail(error, BERTH_ERROR_UNSUPPORTED,
                    "%s has no fixed size, which tar needs; copy it to a file", entry.path);
    return tar_writer_add(writer, &entry, error) &&
           transfer_all(download->ctx, download->body, transfer_member_sink(writer), error);
}

static bool save_as_stream(const Download *download, GError **error)
{
    int fd = STDOUT_FILENO;
    if (isatty(fd))
        return fail(error, BERTH_ERROR_INVALID, "- writes a tar archive: pipe or redirect it");
    g_autoptr(TarWriter) writer = tar_writer_new(download->ctx, transfer_sink(&fd), error);
    return writer && (S_ISDIR(download->entry.mode) ? relay_tree : relay_file)(download, writer, error) &&
           tar_writer_finish(writer, error);
}

/* `name` is NULL to fill the directory itself. */
static bool save_in(const Download *download, const char *directory, const char *name, GError **error)
{
    auto_fd int parent_fd = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (parent_fd < 0)
        return fail_errno(error, "cannot copy into %s", directory);
    if (!S_ISDIR(download->entry.mode))
        return extract_file(parent_fd, name, &download->entry, download->ctx, download->body, error);
    auto_fd int root_fd = extract_directory(parent_fd, name ? name : ".", download->entry.mode, error);
    return root_fd >= 0 && extract_tree(root_fd, download->ctx, download->body, error);
}

/* /dev/stdout and its like are written to, where any other name is replaced. */
static bool is_device(const char *path)
{
    struct stat info;
    if (lstat(path, &info) < 0 || S_ISREG(info.st_mode))
        return false;
    g_autofree char *directory = g_path_get_dirname(path);
    return !S_ISLNK(info.st_mode) || g_strv_contains((const char *[]){ "/dev", "/dev/fd", NULL }, directory);
}

static bool save_to_device(const Download *download, const char *path, GError **error)
{
    auto_fd int fd = open(path, O_WRONLY | O_APPEND | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return fail_errno(error, "cannot open %s", path);
    return transfer_all(download->ctx, download->body, transfer_sink(&fd), error);
}

static bool save(const Download *download, const char *host_path, GError **error)
{
    if (strcmp(host_path, "-") == 0)
        return save_as_stream(download, error);
    if (g_file_test(host_path, G_FILE_TEST_IS_DIR))
        return save_in(download, host_path, download->name, error);
    if (!S_ISDIR(download->entry.mode) && g_str_has_suffix(host_path, "/"))
        return fail(error, BERTH_ERROR_NOT_FOUND, "there is no directory %s", host_path);
    if (!S_ISDIR(download->entry.mode) && is_device(host_path))
        return save_to_device(download, host_path, error);

    g_autofree char *path = g_strdup(host_path);
    for (size_t length = strlen(path); length > 1 && path[length - 1] == '/'; length--)
        path[length - 1] = '\0';
    g_autofree char *parent = g_path_get_dirname(path);
    g_autofree char *name = g_path_get_basename(path);
    return save_in(download, parent, name, error);
}

bool copy_out(const Copy *copy, const char *guest_path, const char *host_path, GError **error)
{
    g_autofree char *name = copy_source_name(guest_path);
    Download download = { .ctx = copy->ctx, .name = name, .body = remote_body(copy->remote) };
    g_autofree char *found = copy_stat(copy, guest_path, &download.entry, error);
    if (!found)
        return false;
    bool is_tree = S_ISDIR(download.entry.mode);
    if (!is_tree && !(name && S_ISREG(download.entry.mode)))
        return fail(error, BERTH_ERROR_INVALID, "%s is not a directory%s", guest_path,
                    name ? " or a file" : "");

    g_autoptr(GString) target = copy_target(copy, found, is_tree);
    const HttpResponse *response =
        remote_request(copy->remote, copy->ctx, "GET", target->str, NULL, "*/*", error);
    if (!response)
        return false;
    download.size_known = response->body_size != HTTP_SIZE_UNKNOWN;
    download.entry.size_bytes = (uint64_t)response->body_size;
    return save(&download, host_path, error);
}

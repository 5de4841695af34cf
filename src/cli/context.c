#include "cli/context.h"

#include "base/crypto.h"
#include "base/fs.h"
#include "cli/transfer.h"
#include "recipe/paths.h"

#include <openssl/evp.h>
#include <string.h>
#include <sys/stat.h>

#define LINKS_MAX 40

G_DEFINE_AUTOPTR_CLEANUP_FUNC(EVP_MD_CTX, EVP_MD_CTX_free)

/* Both paths are clean. They differ below a source that is a link. */
typedef struct {
    char *name, *real;
    struct stat status;
} Member;

typedef struct {
    const Context *context;
    const Ctx *ctx;
    GPtrArray *members;
    GHashTable *names;
    size_t found;
} Selection;

static void member_free(void *data)
{
    Member *member = data;
    g_free(member->name);
    g_free(member->real);
    g_free(member);
}

static char *host_path(const Context *context, const char *real)
{
    return g_strconcat(context->directory, "/", real, NULL);
}

/* Where `path` leads from the directory `start`, as a path with no link in it; NULL if the links never end.
 */
static char *resolve(const Context *context, const char *start, const char *path, unsigned *links)
{
    g_autofree char *real = g_strdup(*path == '/' ? "" : start);
    g_auto(GStrv) parts = g_strsplit(path, "/", -1);
    for (char **part = parts; real && *part; part++) {
        g_autofree char *above = g_steal_pointer(&real), *next = path_clean(above, *part);
        g_autofree char *on_host = host_path(context, next), *target = g_file_read_link(on_host, NULL);
        if (!target)
            real = g_steal_pointer(&next);
        else if (++*links <= LINKS_MAX)
            real = resolve(context, above, target, links);
    }
    return g_steal_pointer(&real);
}

static bool is_excluded(const Context *context, const char *name, const char *real)
{
    return context->ignore && (ignore_excludes(context->ignore, name) ||
                               (!g_str_equal(name, real) && ignore_excludes(context->ignore, real)));
}

static void add_member(Selection *selection, const char *name, const char *real, const struct stat *status)
{
    selection->found++;
    if (g_hash_table_contains(selection->names, name))
        return;
    Member *member = g_new(Member, 1);
    *member = (Member){ g_strdup(name), g_strdup(real), *status };
    g_ptr_array_add(selection->members, member);
    g_hash_table_add(selection->names, member->name);
}

static bool add_tree(Selection *selection, const char *name, const char *real, GError **error)
{
    const Context *context = selection->context;
    g_autofree char *path = host_path(context, real);
    bool excluded = is_excluded(context, name, real);
    if (excluded && !ignore_may_include_below(context->ignore, real))
        return true;
    struct stat status;
    if (lstat(path, &status) < 0)
        return errno == ENOENT || errno == ENOTDIR || fail_errno(error, "cannot read %s", path);
    if (!excluded && (S_ISREG(status.st_mode) || S_ISDIR(status.st_mode) || S_ISLNK(status.st_mode)))
        add_member(selection, name, real, &status);
    if (!S_ISDIR(status.st_mode))
        return true;

    g_autoptr(GPtrArray) children = ctx_check(selection->ctx, error) ? fs_list(path, error) : NULL;
    for (guint i = 0; children && i < children->len; i++) {
        g_autofree char *child_name = path_join(name, children->pdata[i]),
                        *child = path_join(real, children->pdata[i]);
        if (!add_tree(selection, child_name, child, error))
            return false;
    }
    return children != NULL;
}

/* `pattern` is what is left to match below this place. As in Docker, the links that it names are followed. */
static bool add_matches(Selection *selection, const char *name, const char *real, const char *pattern,
                        GError **error)
{
    if (!*pattern)
        return add_tree(selection, name, real, error);
    g_autofree char *path = host_path(selection->context, real);
    if (!g_file_test(path, G_FILE_TEST_IS_DIR))
        return true;
    g_auto(GStrv) parts = g_strsplit(pattern, "/", 2);
    g_autoptr(GPtrArray) children = fs_list(path, error);
    for (guint i = 0; children && i < children->len; i++) {
        if (!pattern_matches_part(parts[0], children->pdata[i]))
            continue;
        g_autofree char *child_name = path_join(name, children->pdata[i]);
        g_autofree char *child = resolve(selection->context, real, children->pdata[i], &(unsigned){ 0 });
        if (child && !add_matches(selection, child_name, child, parts[1] ?: "", error))
            return false;
    }
    return children != NULL;
}

static bool add_pattern(Selection *selection, const char *written, GError **error)
{
    g_autofree char *pattern = path_clean("", written);
    selection->found = 0;
    if (!add_matches(selection, "", "", pattern, error))
        return false;
    if (selection->found > 0 || pattern_has_wildcard(pattern))
        return true;
    bool excluded = is_excluded(selection->context, pattern, pattern);
    return fail(error, BERTH_ERROR_NOT_FOUND, "there is no %s in the context %s%s", written,
                selection->context->directory, excluded ? ", since .dockerignore excludes it" : "");
}

/* One pass over the contents: first for their hash, and then again to send them. */
typedef struct {
    EVP_MD_CTX *hash;
    ByteSink sink; /* with no function on the first pass */
} Pass;

typedef bool PassFunc(const void *data, const Ctx *ctx, Pass pass, GError **error);

static bool pass_bytes(void *data, const Ctx *ctx, const void *bytes, size_t size, GError **error)
{
    const Pass *pass = data;
    EVP_DigestUpdate(pass->hash, bytes, size);
    return !pass->sink.write || pass->sink.write(pass->sink.data, ctx, bytes, size, error);
}

static bool pass_file(const void *path, const Ctx *ctx, Pass pass, GError **error)
{
    auto_fd int fd = fs_open_read(path, error);
    return fd >= 0 && transfer_all(ctx, transfer_source(&fd), (ByteSink){ pass_bytes, &pass }, error);
}

/* Times are left out of the hash, so that a fresh checkout finds the cache. */
static bool pass_member(const Selection *selection, const Member *member, EVP_MD_CTX *hash, TarWriter *writer,
                        GError **error)
{
    const struct stat *status = &member->status;
    g_autofree char *path = host_path(selection->context, member->real);
    g_autofree char *target = S_ISLNK(status->st_mode) ? g_file_read_link(path, error) : g_strdup("");
    if (!target)
        return false;
    GuestEntry entry = { .path = *member->name ? member->name : ".",
                         .mode = status->st_mode,
                         .size_bytes = S_ISREG(status->st_mode) ? (uint64_t)status->st_size : 0,
                         .modified_us = status->st_mtime * US_PER_SECOND,
                         .link_target = target };
    g_autofree char *facts = g_strdup_printf("%o %" G_GUINT64_FORMAT " %zu %s %s", entry.mode,
                                             entry.size_bytes, strlen(entry.path), entry.path, target);
    EVP_DigestUpdate(hash, facts, strlen(facts) + 1);
    if (writer && !tar_writer_add(writer, &entry, error))
        return false;
    Pass pass = { hash, writer ? transfer_member_sink(writer) : (ByteSink){ 0 } };
    return !S_ISREG(status->st_mode) || pass_file(path, selection->ctx, pass, error);
}

static bool pass_selection(const void *data, const Ctx *ctx, Pass pass, GError **error)
{
    const Selection *selection = data;
    g_autoptr(TarWriter) writer = pass.sink.write ? tar_writer_new(ctx, pass.sink, error) : NULL;
    if (pass.sink.write && !writer)
        return false;
    for (guint i = 0; i < selection->members->len; i++)
        if (!pass_member(selection, selection->members->pdata[i], pass.hash, writer, error))
            return false;
    return !writer || tar_writer_finish(writer, error);
}

typedef struct {
    PassFunc *func;
    const void *data;
    Digest digest;
} Upload;

static bool make_pass(const Upload *upload, const Ctx *ctx, ByteSink sink, Digest *digest, GError **error)
{
    g_autoptr(EVP_MD_CTX) hash = EVP_MD_CTX_new();
    EVP_DigestInit(hash, EVP_sha256());
    return upload->func(upload->data, ctx, (Pass){ hash, sink }, error) &&
           EVP_DigestFinal(hash, digest->bytes, NULL);
}

/* The server takes the hash on trust, so other contents must never be stored under it. */
static bool send_upload(void *data, const Ctx *ctx, ByteSink body, GError **error)
{
    const Upload *upload = data;
    Digest sent;
    return make_pass(upload, ctx, body, &sent, error) &&
           (digest_equal(&sent, &upload->digest) ||
            fail(error, BERTH_ERROR_CONFLICT, "a file changed while it was being sent; build again"));
}

static char *upload_if_missing(Remote *remote, const Ctx *ctx, Upload upload, GError **error)
{
    if (!make_pass(&upload, ctx, (ByteSink){ 0 }, &upload.digest, error))
        return NULL;
    DigestText hash = digest_format(&upload.digest);
    g_autofree char *target = g_strconcat("/v1/uploads/", hash.text, NULL);
    g_autoptr(json_t) present = remote_call(remote, ctx, "GET", target, NULL, NULL);
    return present || remote_upload(remote, ctx, target, "application/x-tar", send_upload, &upload, error)
               ? g_strdup(hash.text)
               : NULL;
}

char *context_upload(Remote *remote, const Ctx *ctx, const Context *context, char *const *patterns,
                     GError **error)
{
    g_autoptr(GPtrArray) members = g_ptr_array_new_with_free_func(member_free);
    g_autoptr(GHashTable) names = g_hash_table_new(g_str_hash, g_str_equal);
    Selection selection = { context, ctx, members, names };
    for (; *patterns; patterns++)
        if (!add_pattern(&selection, *patterns, error))
            return NULL;
    return upload_if_missing(remote, ctx, (Upload){ pass_selection, &selection }, error);
}

char *context_upload_file(Remote *remote, const Ctx *ctx, const char *path, GError **error)
{
    return upload_if_missing(remote, ctx, (Upload){ pass_file, path }, error);
}

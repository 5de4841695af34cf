#include "oci/saved.h"

#include "base/fs.h"
#include "oci/bounds.h"
#include "oci/member.h"
#include "oci/quote.h"
#include "oci/worker.h"

#include <fcntl.h>
#include <string.h>

#define LINKS_MAX 8
#define COPY_BYTES (256 * KIB)
#define NAME_MAX_BYTES 1024

typedef struct {
    uint64_t offset, size;
    char link[];
} Member;

typedef struct {
    Source source;
    int fd;
    GTree *members;
} Saved;

static const Member *find(const Saved *saved, const char *name, GError **error)
{
    g_autofree char *path = member_path(name, NULL);
    const Member *member = path ? g_tree_lookup(saved->members, path) : NULL;
    for (int i = 0; member && *member->link; i++)
        member = i < LINKS_MAX ? g_tree_lookup(saved->members, member->link) : NULL;
    if (!member)
        fail(error, BERTH_ERROR_INVALID, "there is no file %s in the archive", quote(name).text);
    return member;
}

static bool copy(const Saved *saved, const Ctx *ctx, const Member *member, ByteSink sink, GError **error)
{
    g_autofree void *buffer = g_malloc(COPY_BYTES);
    for (uint64_t done = 0; done < member->size; done += COPY_BYTES) {
        size_t size = MIN(COPY_BYTES, member->size - done);
        if (!ctx_check(ctx, error) ||
            !io_pread_exact(saved->fd, buffer, size, member->offset + done, error) ||
            !sink.write(sink.data, ctx, buffer, size, error))
            return false;
    }
    return true;
}

static bool read_by_digest(Source *source, const Ctx *ctx, const Descriptor *blob, ByteSink sink,
                           GError **error)
{
    g_autofree char *name = g_strdelimit(g_strconcat("blobs/", blob->digest.text, NULL), ":", '/');
    const Member *member = find((Saved *)source, name, error);
    if (!member && blob->is_foreign)
        return fail_prefix(error, "it is a foreign layer, whose URLs are never followed");
    return member && copy((Saved *)source, ctx, member, sink, error);
}

static bool read_blob(Source *source, const Ctx *ctx, const Layer *blob, ByteSink sink, GError **error)
{
    return blob->offset ? copy((Saved *)source, ctx, &(Member){ blob->offset, blob->blob.size }, sink, error)
                        : read_by_digest(source, ctx, &blob->blob, sink, error);
}

static void saved_free(Source *source)
{
    Saved *saved = (Saved *)source;
    fd_close(&saved->fd);
    g_tree_unref(saved->members);
    g_free(saved);
}

static int compare_names(const void *a, const void *b, void *unused)
{
    return strcmp(a, b);
}

static bool receive_members(Worker *worker, const Ctx *ctx, GTree *members, GError **error)
{
    Frame frame;
    for (unsigned count = 0; worker_receive(worker, ctx, &frame, error); count++) {
        UnpackMember given;
        if (frame.type == UNPACK_DONE)
            return true;
        if (!frame_expect(&frame, UNPACK_MEMBER, unpack_member_codec, &given, error))
            return false;
        if (count == OCI_ARCHIVE_MEMBERS_MAX)
            return fail(error, BERTH_ERROR_TOO_LARGE,
                        "it has more than %u files; is it from `docker export`, not `docker save`?", count);
        size_t link_size = strlen(given.link) + 1;
        if (strlen(given.name) + link_size > NAME_MAX_BYTES)
            continue;
        Member *member = g_malloc(sizeof *member + link_size);
        member->offset = given.offset;
        member->size = given.size;
        memcpy(member->link, given.link, link_size);
        g_tree_replace(members, g_strdup(given.name), member);
    }
    return false;
}

Source *saved_open(const OciArchive *archive, const Ctx *ctx, GError **error)
{
    auto_fd int scratch_fd = fs_open_unlinked(archive->scratch_dir, error);
    g_autoptr(Worker) worker = scratch_fd < 0 ? NULL : worker_start(scratch_fd, archive->fd, error);
    g_autoptr(GTree) members = g_tree_new_full(compare_names, NULL, g_free, g_free);
    if (!worker || !worker_send(worker, ctx, UNPACK_LIST, unpack_limit_codec, &archive->max_bytes, error) ||
        !receive_members(worker, ctx, members, error))
        return NULL;

    bool was_expanded = lseek(scratch_fd, 0, SEEK_END) > 0;
    int fd = fcntl(was_expanded ? scratch_fd : archive->fd, F_DUPFD_CLOEXEC, 0);
    if (fd < 0) {
        fail_errno(error, "cannot keep it open");
        return NULL;
    }
    Saved *saved = g_new(Saved, 1);
    *saved = (Saved){ { read_by_digest, read_blob, saved_free }, fd, g_steal_pointer(&members) };
    return &saved->source;
}

/* `*document` stays NULL if there is no such member. */
static bool read_json(const Saved *saved, const Ctx *ctx, const char *name, json_t **document, GError **error)
{
    const Member *member = find(saved, name, NULL);
    g_autoptr(GByteArray) text = g_byte_array_new();
    if (member && copy(saved, ctx, member, document_sink(text), error)) {
        g_autoptr(GBytes) bytes = g_bytes_new_static(text->data, text->len);
        *document = document_parse(bytes, error);
    }
    return !member || *document || fail_prefix(error, "%s", name);
}

/* A configuration is named after its digest, and so is a layer that lies among blobs. */
static bool locate(const Saved *saved, const json_t *path, bool is_config, Layer *blob, GError **error)
{
    const char *name = json_string_value(path) ?: "";
    const Member *member = find(saved, name, error);
    if (!member)
        return false;
    *blob = (Layer){ .blob.size = member->size, .offset = member->offset };
    if (is_config || g_str_has_prefix(name, "blobs/sha256/")) {
        const char *hex = name + strlen(name);
        while (hex > name && !strchr("/:", hex[-1]))
            hex--;
        g_autofree char *digest = g_strdup_printf("sha256:%.*s", (int)strcspn(hex, "."), hex);
        oci_digest_parse(digest, &blob->blob.digest, NULL);
    }
    return true;
}

static bool find_listed(const Saved *saved, const json_t *list, const char *name, Layer *config,
                        GArray *layers, GError **error)
{
    const json_t *image = saved_choose(list, name, error), *path;
    if (!image || !locate(saved, json_object_get(image, "Config"), true, config, error))
        return false;
    size_t i;
    json_array_foreach (json_object_get(image, "Layers"), i, path) {
        Layer layer;
        if (i > OCI_LAYERS_MAX)
            break;
        if (!locate(saved, path, false, &layer, error))
            return false;
        g_array_append_val(layers, layer);
    }
    return true;
}

bool saved_find(Source *source, const Ctx *ctx, const char *name, json_t **manifest, Layer *config,
                GArray *layers, GError **error)
{
    const Saved *saved = (Saved *)source;
    g_autoptr(json_t) index = NULL;
    g_autoptr(json_t) list = NULL;
    if (!read_json(saved, ctx, "index.json", &index, error))
        return false;
    /* Docker writes both. Its index has every platform, but is empty for an image that was saved by its id.
     */
    if (json_array_size(json_object_get(index, "manifests")) > 0) {
        Descriptor chosen;
        return index_choose(index, name, true, &chosen, error) &&
               (*manifest = source_read_manifest(source, ctx, &chosen, error));
    }
    if (!read_json(saved, ctx, "manifest.json", &list, error))
        return false;
    if (!json_is_array(list))
        return fail(error, BERTH_ERROR_INVALID,
                    "it has neither an index.json nor a manifest.json that lists an image; make it with "
                    "`docker save`, or with `tar -C LAYOUT -cf FILE .`");
    return find_listed(saved, list, name, config, layers, error);
}

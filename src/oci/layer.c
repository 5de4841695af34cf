#include "oci/layer.h"

#include "oci/bounds.h"
#include "oci/decompress.h"
#include "oci/ext4.h"
#include "oci/member.h"
#include "oci/quote.h"
#include "oci/tar.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#define WHITEOUT ".wh."
#define OPAQUE_WHITEOUT ".wh..wh..opq"
#define AUFS_PRIVATE ".wh..wh."
#define DEVICE_MAJOR_MAX 0xfffU
#define DEVICE_MINOR_MAX 0xfffffU
/* What an extended attribute costs in memory, at most, for each byte that it takes on disk. */
#define XATTR_MEMORY_FACTOR 6

struct Unpacker {
    int disk_fd;
    Blocks *blocks;
    Tree *tree;
    uint64_t expanded_bytes, expanded_max_bytes;

    /* The layer in progress. */
    ByteSource expanded;
    Verifier *diff_id;
};

Unpacker *unpacker_new(int disk_fd, uint64_t max_bytes)
{
    Unpacker *self = g_new0(Unpacker, 1);
    self->disk_fd = disk_fd;
    self->blocks = blocks_new(disk_fd, max_bytes);
    self->tree = tree_new(self->blocks);
    self->expanded_max_bytes = OCI_EXPANSION_FACTOR * MIN(max_bytes, FILE_MAX_BYTES);
    return self;
}

void unpacker_free(Unpacker *self)
{
    tree_free(self->tree);
    blocks_free(self->blocks);
    g_free(self);
}

static bool check_expansion(const Unpacker *self, uint64_t bytes, GError **error)
{
    return bytes <= self->expanded_max_bytes ||
           fail(error, BERTH_ERROR_TOO_LARGE,
                "the layers expand to more than %" PRIu64 " MiB, which is %d times the disk",
                self->expanded_max_bytes / MIB, OCI_EXPANSION_FACTOR);
}

static ssize_t read_counted(void *data, const Ctx *ctx, void *buffer, size_t capacity, GError **error)
{
    Unpacker *self = data;
    ssize_t got = self->expanded.read(self->expanded.data, ctx, buffer, capacity, error);
    if (got <= 0)
        return got;
    verifier_add(self->diff_id, buffer, (size_t)got);
    self->expanded_bytes += (uint64_t)got;
    return check_expansion(self, self->expanded_bytes, error) ? got : -1;
}

static bool fill_file(Unpacker *self, Tar *tar, struct archive_entry *member, Node *node, GError **error)
{
    uint64_t size = node->file.size = (uint64_t)archive_entry_size(member);
    if (size > FILE_MAX_BYTES)
        return fail(error, BERTH_ERROR_TOO_LARGE, "it is larger than a file of ext4 can be");
    if (archive_entry_sparse_count(member) == 0 && size > self->expanded_max_bytes)
        return check_expansion(self, size, error);

    GArray **runs = &node->file.runs;
    guint charged = 0;
    TarPiece piece;
    for (uint64_t end = 0; tar_read(tar, &piece, error); end = piece.offset + piece.size) {
        if (piece.size == 0)
            return blocks_end_file(self->blocks, runs, error);
        if (piece.offset < end || piece.offset > size || piece.size > size - piece.offset)
            return fail(error, BERTH_ERROR_INVALID, "its map of holes is out of order");
        if (!blocks_write(self->blocks, runs, piece.offset, piece.data, piece.size, error))
            return false;
        guint count = *runs ? (*runs)->len : 0;
        if (!tree_charge(self->tree, 0, (count - charged) * sizeof(Run), error))
            return false;
        charged = count;
    }
    return false;
}

/* Where it points does not matter until a path goes through it. */
static bool fill_symlink(Unpacker *self, struct archive_entry *member, Node *node, GError **error)
{
    const char *target = archive_entry_symlink(member) ?: "";
    if (!*target || strlen(target) > OCI_PATH_MAX_BYTES)
        return fail(error, BERTH_ERROR_INVALID, "the target of a link must have 1 to %u bytes",
                    OCI_PATH_MAX_BYTES);
    node->target = g_strdup(target);
    return tree_charge(self->tree, 0, strlen(target), error);
}

static bool fill_device(struct archive_entry *member, Node *node, GError **error)
{
    dev_t major = archive_entry_rdevmajor(member), minor = archive_entry_rdevminor(member);
    node->device.major = (uint32_t)major;
    node->device.minor = (uint32_t)minor;
    return (major <= DEVICE_MAJOR_MAX && minor <= DEVICE_MINOR_MAX) ||
           fail(error, BERTH_ERROR_INVALID, "its device number is not one that Linux allows");
}

static bool add_node(Unpacker *self, Tar *tar, struct archive_entry *member, const char *path, GError **error)
{
    g_auto(Attributes) attributes = { 0 };
    size_t xattr_bytes;
    if (!member_attributes(member, &attributes, &xattr_bytes, error) ||
        !tree_charge(self->tree, 0, XATTR_MEMORY_FACTOR * xattr_bytes, error))
        return false;
    Node *node = tree_add(self->tree, path, &attributes, error);
    if (!node)
        return false;
    switch (attributes.mode & S_IFMT) {
    case S_IFREG:
        return fill_file(self, tar, member, node, error);
    case S_IFLNK:
        return fill_symlink(self, member, node, error);
    case S_IFCHR:
    case S_IFBLK:
        return fill_device(member, node, error);
    case S_IFDIR:
    case S_IFIFO:
        return true;
    default:
        return fail(error, BERTH_ERROR_INVALID, "it is of no known type");
    }
}

static bool add_hard_link(Unpacker *self, const char *path, const char *target, GError **error)
{
    g_autofree char *existing = member_path(target, error);
    if (!existing)
        return fail_prefix(error, "it is a hard link to %s", quote(target).text);
    return tree_add_link(self->tree, path, existing, error);
}

static bool apply_whiteout(Unpacker *self, const char *path, const char *name, GError **error)
{
    g_autofree char *directory = g_strndup(path, (size_t)(name - path));
    const char *hidden = name + strlen(WHITEOUT);
    if (g_strv_contains((const char *[]){ "", ".", "..", NULL }, hidden))
        return fail(error, BERTH_ERROR_INVALID, "it is a whiteout that names no file");
    return tree_hide(self->tree, directory, g_str_equal(name, OPAQUE_WHITEOUT) ? NULL : hidden, error);
}

static bool apply_member(Unpacker *self, Tar *tar, struct archive_entry *member, GError **error)
{
    g_autofree char *path = member_path(archive_entry_pathname(member), error);
    if (!path || !tree_charge(self->tree, 1, 0, error))
        return false;
    /* As in Docker, the root's own mode is ignored. It is often that of somebody's temporary directory. */
    if (!*path)
        return S_ISDIR(archive_entry_mode(member)) ||
               fail(error, BERTH_ERROR_INVALID, "the root must be a directory");

    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    if (g_str_has_prefix(name, WHITEOUT))
        return apply_whiteout(self, path, name, error);
    if (g_str_has_prefix(path, AUFS_PRIVATE))
        return true;
    const char *linked = archive_entry_hardlink(member);
    return linked ? add_hard_link(self, path, linked, error) : add_node(self, tar, member, path, error);
}

static bool apply_members(Unpacker *self, GError **error)
{
    g_autoptr(Tar) tar = tar_open((ByteSource){ read_counted, self }, NULL, error);
    for (struct archive_entry *member; tar && tar_next(tar, &member, error);) {
        if (!member)
            return true;
        if (!apply_member(self, tar, member, error))
            return fail_prefix(error, "%s", quote(archive_entry_pathname(member)).text);
    }
    return false;
}

/* The diff_id covers what follows the archive's end too. */
static bool read_padding(Unpacker *self, GError **error)
{
    uint8_t padding[32 * KIB];
    ssize_t got;
    while ((got = read_counted(self, ctx_background(), padding, sizeof padding, error)) > 0)
        continue;
    return got == 0;
}

bool unpacker_apply(Unpacker *self, ByteSource layer, const OciDigest *diff_id, GError **error)
{
    g_autoptr(Decompressor) decompressor = decompressor_new(layer);
    g_autoptr(Verifier) verifier = verifier_new(diff_id);
    self->expanded = decompressor_output(decompressor);
    self->diff_id = verifier;
    tree_begin_layer(self->tree);
    return apply_members(self, error) && read_padding(self, error) &&
           verifier_finish(verifier, "diff_id", error);
}

bool unpacker_finish(Unpacker *self, GError **error)
{
    return ext4_write(self->disk_fd, self->tree, self->blocks, error);
}

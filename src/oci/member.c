#include "oci/member.h"

#include "oci/bounds.h"

#include <archive.h>
#include <limits.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <string.h>
#include <sys/stat.h>

/* One block, less its header and the end of its list. */
#define XATTRS_MAX_BYTES (BLOCK_BYTES - 36)
#define XATTR_OVERHEAD_BYTES 24
#define ACL_ACCESS "system.posix_acl_access"
#define ACL_DEFAULT "system.posix_acl_default"

char *member_path(const char *name, GError **error)
{
    if (strlen(name) > OCI_PATH_MAX_BYTES)
        return fail_null(error, BERTH_ERROR_TOO_LARGE, "the path has more than %u bytes", OCI_PATH_MAX_BYTES);
    g_auto(GStrv) parts = g_strsplit(name, "/", 0);
    g_autoptr(GString) path = g_string_new(NULL);
    for (char **part = parts; *part; part++) {
        if (g_str_equal(*part, "..")) {
            if (path->len == 0)
                return fail_null(error, BERTH_ERROR_INVALID, "the path leads outside the image");
            g_string_truncate(path, (size_t)(strrchr(path->str, '/') - path->str));
        } else if (**part && !g_str_equal(*part, ".")) {
            g_string_append(g_string_append_c(path, '/'), *part);
        }
    }
    return g_strdup(path->str + (path->len > 0));
}

/* Runtimes, too, drop what Linux has no namespace for, such as macOS's, and the builder's SELinux label. */
static bool is_kept(const char *name)
{
    static const char *const namespaces[] = { "user.", "trusted.", "security." };
    for (size_t i = 0; i < G_N_ELEMENTS(namespaces); i++)
        if (g_str_has_prefix(name, namespaces[i]))
            return name[strlen(namespaces[i])] && !g_str_equal(name, "security.selinux");
    return g_str_equal(name, ACL_ACCESS) || g_str_equal(name, ACL_DEFAULT);
}

static bool has_xattr(const Attributes *attributes, const char *name)
{
    for (guint i = 0; attributes->xattrs && i < attributes->xattrs->len; i++)
        if (g_str_equal(g_array_index(attributes->xattrs, Xattr, i).name, name))
            return true;
    return false;
}

static bool add_xattr(Attributes *attributes, const char *name, const void *value, size_t size, size_t *total,
                      GError **error)
{
    if (!is_kept(name) || has_xattr(attributes, name))
        return true;
    *total += XATTR_OVERHEAD_BYTES + strlen(name) + size;
    if (strlen(name) > XATTR_NAME_MAX || *total > XATTRS_MAX_BYTES)
        return fail(error, BERTH_ERROR_TOO_LARGE,
                    "its extended attributes are over the %u bytes, or %d for a name, that ext4 holds",
                    XATTRS_MAX_BYTES, XATTR_NAME_MAX);
    attributes_add_xattr(attributes, name, value, size);
    return true;
}

static uint16_t acl_tag(int tag)
{
    switch (tag) {
    case ARCHIVE_ENTRY_ACL_USER_OBJ:
        return ACL_USER_OBJ;
    case ARCHIVE_ENTRY_ACL_USER:
        return ACL_USER;
    case ARCHIVE_ENTRY_ACL_GROUP_OBJ:
        return ACL_GROUP_OBJ;
    case ARCHIVE_ENTRY_ACL_GROUP:
        return ACL_GROUP;
    case ARCHIVE_ENTRY_ACL_MASK:
        return ACL_MASK;
    default:
        return ACL_OTHER;
    }
}

static int compare_acl_entries(const void *a, const void *b)
{
    const struct posix_acl_xattr_entry *one = a, *other = b;
    int order = one->e_tag - other->e_tag;
    return order != 0 ? order : (one->e_id > other->e_id) - (one->e_id < other->e_id);
}

/* Image builders store an ACL as its extended attribute, but tar stores it as text. An entry there that has a
 * name and no number grants nothing, since the name is the builder's. */
static bool add_text_acl(struct archive_entry *member, int wanted, Attributes *attributes, size_t *total,
                         GError **error)
{
    if (archive_entry_acl_reset(member, wanted) == 0)
        return true;
    bool is_access = wanted == ARCHIVE_ENTRY_ACL_TYPE_ACCESS;
    g_autoptr(GArray) entries = g_array_new(FALSE, FALSE, sizeof(struct posix_acl_xattr_entry));
    int type, permissions, tag, id;
    const char *name;
    while (archive_entry_acl_next(member, wanted, &type, &permissions, &tag, &id, &name) == ARCHIVE_OK) {
        struct posix_acl_xattr_entry entry = { acl_tag(tag), permissions & 7, (uint32_t)id };
        if (id >= 0 || (entry.e_tag != ACL_USER && entry.e_tag != ACL_GROUP))
            g_array_append_val(entries, entry);
        /* libarchive has put the owning group's bits where Linux shows the mask. */
        if (is_access && entry.e_tag == ACL_MASK)
            attributes->mode = (attributes->mode & ~(uint32_t)S_IRWXG) | (uint32_t)entry.e_perm << 3;
    }
    g_array_sort(entries, compare_acl_entries);

    g_autoptr(GByteArray) value = g_byte_array_new();
    const struct posix_acl_xattr_header header = { POSIX_ACL_XATTR_VERSION };
    g_byte_array_append(value, (const uint8_t *)&header, sizeof header);
    g_byte_array_append(value, (const uint8_t *)entries->data,
                        entries->len * g_array_get_element_size(entries));
    return add_xattr(attributes, is_access ? ACL_ACCESS : ACL_DEFAULT, value->data, value->len, total, error);
}

bool member_attributes(struct archive_entry *member, Attributes *attributes, size_t *xattr_bytes,
                       GError **error)
{
    uint64_t uid = (uint64_t)archive_entry_uid(member), gid = (uint64_t)archive_entry_gid(member);
    if (uid >= UINT32_MAX || gid >= UINT32_MAX)
        return fail(error, BERTH_ERROR_INVALID, "its owner or group is not a number that Linux allows");
    *attributes = (Attributes){
        .mode = archive_entry_mode(member) & (S_IFMT | ALLPERMS),
        .uid = (uint32_t)uid,
        .gid = (uint32_t)gid,
        .mtime = { archive_entry_mtime(member), archive_entry_mtime_nsec(member) },
    };
    if (S_ISLNK(attributes->mode))
        attributes->mode = S_IFLNK | ACCESSPERMS;

    *xattr_bytes = 0;
    const char *name;
    const void *value;
    size_t size;
    archive_entry_xattr_reset(member);
    while (archive_entry_xattr_next(member, &name, &value, &size) == ARCHIVE_OK)
        if (!add_xattr(attributes, name, value, size, xattr_bytes, error))
            return false;
    return add_text_acl(member, ARCHIVE_ENTRY_ACL_TYPE_ACCESS, attributes, xattr_bytes, error) &&
           add_text_acl(member, ARCHIVE_ENTRY_ACL_TYPE_DEFAULT, attributes, xattr_bytes, error);
}

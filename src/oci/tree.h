/* An image's files, as the layers so far have left them. Their contents are on the disk already; names and
 * attributes stay in memory until the last layer, so that adding or deleting one costs no I/O.
 *
 * Paths are resolved here alone, against this tree, so none can name anything of the host's. */
#pragma once

#include "oci/blocks.h"

#include <time.h>

typedef struct {
    char *name;
    GBytes *value;
} Xattr;

typedef struct {
    uint32_t mode, uid, gid;
    struct timespec mtime;
    GArray *xattrs; /* of Xattr; or NULL */
} Attributes;

void attributes_add_xattr(Attributes *attributes, const char *name, const void *value, size_t size);
void attributes_clear(Attributes *attributes);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Attributes, attributes_clear)

typedef struct Node {
    Attributes attributes;
    uint32_t names; /* how many entries lead to it */
    uint32_t inode; /* for the filesystem's writer; 0 until then */
    union {
        struct {
            uint64_t size;
            GArray *runs;
        } file;
        struct {
            GTree *entries; /* name to Entry. A hash table would let an image choose names that collide. */
            struct Node *parent;
            uint16_t depth, cleared_by_layer;
        } directory;
        char *target;
        struct {
            uint32_t major, minor;
        } device;
    };
} Node;

typedef struct {
    Node *node;
    uint16_t layer; /* the last that added it, or anything beneath it */
    char name[];
} Entry;

typedef struct Tree Tree;

/* Borrows `blocks`. */
Tree *tree_new(Blocks *blocks);
void tree_free(Tree *tree);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Tree, tree_free)

Node *tree_root(Tree *tree);
void tree_begin_layer(Tree *tree);
/* Counts towards the limits on entries and on metadata. Fails with TOO_LARGE. */
bool tree_charge(Tree *tree, unsigned entries, size_t metadata_bytes, GError **error);

/* The calls below take a path from the root, with no empty, "." or ".." part. Symbolic links before its last
 * part are followed as they would be in a container. They fail with INVALID or TOO_LARGE. */

/* Takes the attributes. Makes missing parents, and replaces what was there; only a directory that replaces a
 * directory keeps its entries. The caller fills in the rest of any other node. */
Node *tree_add(Tree *tree, const char *path, Attributes *attributes, GError **error);
bool tree_add_link(Tree *tree, const char *path, const char *existing, GError **error);
/* Removes what earlier layers put at `name` in a directory, whose path may be "", or all that they put in it
 * if `name` is NULL. */
bool tree_hide(Tree *tree, const char *directory, const char *name, GError **error);

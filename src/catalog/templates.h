/* The templates table, and their tags. */
#pragma once

#include "catalog/sandboxes.h"

#define ID_TEMPLATE "tpl_"
#define ID_BUILD "bld_"
#define POOL_SIZE_AUTOMATIC (-1)

typedef struct {
    char *tag;
    Uuid build;
    char *digest; /* these two are the build's */
    Resources resources;
    int64_t created_us;
} TagRow;

typedef struct {
    Uuid id, org;
    char *name;
    int64_t pool_size;
    int64_t created_us, updated_us;
    GPtrArray *tags; /* of TagRow, in order of name */
} TemplateRow;

void tag_row_free(TagRow *row);
void template_row_free(TemplateRow *row);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TemplateRow, template_row_free)

/* `name` is its name, or its id with the prefix. Fails with NOT_FOUND. */
TemplateRow *template_row_get(Txn *txn, const Uuid *org, const char *name, GError **error);
/* Makes it if it is new. Fails with CONFLICT if the organization would then have more than `most`. */
TemplateRow *template_row_ensure(Txn *txn, const Uuid *org, const char *name, int64_t most, GError **error);
/* These two give an array of TemplateRow that frees its elements: newest first, and those of all
 * organizations that have a pool size of their own. `after` may be NULL. */
GPtrArray *template_rows_list(Txn *txn, const Uuid *org, const ListPosition *after, size_t limit,
                              GError **error);
GPtrArray *template_rows_with_pools(Txn *txn, GError **error);
bool template_row_set_pool_size(Txn *txn, const Uuid *id, int64_t pool_size, GError **error);
/* With its tags, builds and bases. */
bool template_row_delete(Txn *txn, const Uuid *id, GError **error);

/* Or NULL. */
const TagRow *template_row_tag(const TemplateRow *row, const char *tag);
/* Adds it, or moves it. Fails with CONFLICT if the template would then have more than `most`. */
bool tag_row_put(Txn *txn, const Uuid *template, const char *tag, const Uuid *build, int64_t most,
                 GError **error);
bool tag_row_delete(Txn *txn, const Uuid *template, const char *tag, GError **error);

/* An image's JSON documents, in OCI's and Docker's forms: indexes, manifests and configurations. These do no
 * I/O, and fail with INVALID unless they say otherwise. */
#pragma once

#include "base/cleanup.h"
#include "oci/digest.h"
#include "oci/import.h"

/* Points at a document or a layer. */
typedef struct {
    OciDigest digest; /* empty for a layer of an old `docker save`, which has only its diff_id */
    uint64_t size;
    bool is_foreign; /* it names URLs, which are never followed */
} Descriptor;

typedef struct {
    Descriptor blob;
    uint64_t offset; /* in an archive, if it has no digest */
    OciDigest diff_id;
} Layer;

/* An object or an array. */
json_t *document_parse(GBytes *bytes, GError **error);
bool document_is_index(const json_t *document);

/* Chooses among an index's entries: by `name` unless that is NULL, then for linux/amd64. Also fails with
 * NOT_FOUND. With `must_be_alone`, several that suit are an error. */
bool index_choose(const json_t *index, const char *name, bool must_be_alone, Descriptor *chosen,
                  GError **error);
/* The entry for `name`, which may be NULL, of the manifest.json that `docker save` writes. Likewise. */
const json_t *saved_choose(const json_t *list, const char *name, GError **error);

/* Appends to `layers`, an array of Layer. */
bool oci_manifest_parse(const json_t *manifest, Descriptor *config, GArray *layers, GError **error);
/* Fills in all of `config` but its digest, and each layer's diff_id. */
bool oci_config_parse(const json_t *document, OciConfig *config, GArray *layers, GError **error);
void oci_config_clear(OciConfig *config);

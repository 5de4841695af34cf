/* An image that was saved as a tar: an OCI layout, or Docker's own older form. Names are looked up in the
 * list of its members and nowhere else, so none can mean a file of the host. */
#pragma once

#include "oci/source.h"

/* Lists the members, in a confined process. */
Source *saved_open(const OciArchive *archive, const Ctx *ctx, GError **error);

/* Finds the image called `name`, or the only one. An OCI layout gives `*manifest`, which may be an index. The
 * older form has none, and gives `config` and `layers`, an array of Layer. */
bool saved_find(Source *source, const Ctx *ctx, const char *name, json_t **manifest, Layer *config,
                GArray *layers, GError **error);

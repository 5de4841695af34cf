/* One repository of a registry, over the OCI distribution protocol. It signs in when it is asked to, tries
 * again after a passing failure, and takes up a download where it broke off. */
#pragma once

#include "oci/reference.h"
#include "oci/source.h"

/* Connects to nothing yet. */
Source *registry_open(const Reference *reference, const OciAccess *access, GError **error);
/* The manifest or index that the reference names, verified if it has a digest. */
json_t *registry_find(Source *source, const Ctx *ctx, const Reference *reference, GError **error);

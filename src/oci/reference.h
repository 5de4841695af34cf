/* Names of images, as Docker reads them: [REGISTRY/]REPOSITORY[:TAG][@DIGEST]. */
#pragma once

#include "http/address.h"
#include "oci/digest.h"

/* What a reference with no registry means. */
#define REFERENCE_DEFAULT_REGISTRY "docker.io"
#define REFERENCE_NAME_MAX_BYTES 255
#define REFERENCE_TAG_MAX_BYTES 128

typedef struct {
    char registry[REFERENCE_NAME_MAX_BYTES + 1]; /* HOST[:PORT], in lower case */
    char repository[REFERENCE_NAME_MAX_BYTES + sizeof "library/"];
    char tag[REFERENCE_TAG_MAX_BYTES + 1]; /* "latest" if none was given */
    OciDigest digest;                      /* or empty; it overrides the tag */
} Reference;

/* Fails with INVALID. */
bool reference_parse(const char *text, Reference *reference, GError **error);
/* Whether both are references, to the same tag of the same repository. */
bool reference_same_tag(const char *a, const char *b);

/* AWS's Signature Version 4. */
#pragma once

#include "base/crypto.h"
#include "http/headers.h"

typedef struct {
    char *id, *secret;
    char *token;        /* or NULL */
    int64_t expires_us; /* since the Unix epoch; 0 is never */
} AwsKey;

/* Wipes it. */
void aws_key_clear(AwsKey *key);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(AwsKey, aws_key_clear)

typedef struct {
    const char *service, *region;
    const char *method;
    /* Signed as it stands but for the order of its parameters, so it must have come from sigv4_append(). That
     * is S3's rule for a path, and holds for other services while the path needs no encoding. */
    const char *target;
    Digest payload; /* the body's SHA-256 */
    int64_t now_us;
} Sigv4Request;

/* Appends `text`, with all percent-encoded but letters, digits, "-._~" and the characters of `kept`. */
void sigv4_append(GString *target, const char *text, const char *kept);
/* Signs all of `headers`, which must include Host and have no name twice. Adds X-Amz-Date,
 * X-Amz-Security-Token and Authorization. */
void sigv4_sign(const Sigv4Request *request, const AwsKey *key, HttpHeaders *headers);

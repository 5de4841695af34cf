/* AWS's credentials, fetched when they are first needed and again before they expire. Safe from any thread.
 */
#pragma once

#include "aws/sigv4.h"
#include "base/ctx.h"

typedef struct AwsCredentials AwsCredentials;

AwsCredentials *aws_credentials_new(const char *region, GError **error);
void aws_credentials_free(AwsCredentials *credentials);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(AwsCredentials, aws_credentials_free)

/* Gives a copy. While the source fails, the last key serves until it expires. Fails as aws_sources_fetch().
 */
bool aws_credentials_get(AwsCredentials *credentials, const Ctx *ctx, AwsKey *key, GError **error);
/* For a key that has been refused: the next call asks the source again. */
void aws_credentials_doubt(AwsCredentials *credentials);

/* Objects as the keys beneath one prefix of an S3 bucket. While S3 is away or refuses, calls fail with
 * UNAVAILABLE. */
#pragma once

#include "store/objects.h"

/* `url` is s3://BUCKET[/PREFIX]. The other two may be NULL, as in AwsOptions. Connects to nothing yet. Fails
 * with INVALID. */
Objects *objects_open_s3(const char *url, const char *endpoint, const char *region, GError **error);

/* The settings that all of AWS's tools share: variables, and the profile in ~/.aws. */
#pragma once

#include "base/error.h"

/* NULL if it is unset or empty. */
const char *aws_variable(const char *name);

/* The values of AWS_PROFILE, or of "default", by their lower-case names, from the credentials file over the
 * config file. Fails with PRECONDITION if a file cannot be read, or if AWS_PROFILE is in neither. */
GHashTable *aws_profile_read(GError **error);

/* `given` if it is not NULL; or AWS_REGION, AWS_DEFAULT_REGION, the profile's, or else us-east-1. Fails with
 * INVALID. */
char *aws_find_region(const char *given, GError **error);
/* AWS_ENDPOINT_URL_SERVICE, AWS_ENDPOINT_URL, or NULL. */
const char *aws_endpoint_override(const char *service);
/* "kms.eu-west-1.amazonaws.com" */
char *aws_service_host(const char *service, const char *region);
/* The URL of the override, or else of that host. */
char *aws_find_endpoint(const char *service, const char *region);

/* Signed calls to one of AWS's services, with the credentials of aws/sources.h. Safe from any thread.
 *
 *     http_headers_add(&headers, "X-Amz-Target", "TrentService.Decrypt");
 *     AwsReply *reply = aws_call(kms, ctx, &(AwsRequest){ "POST", "/", &headers, json, strlen(json) },
 * error);
 */
#pragma once

#include "aws/endpoint.h"

typedef struct AwsClient AwsClient;

typedef struct {
    const char *service;  /* "s3", "kms" */
    const char *region;   /* NULL is that of aws_find_region() */
    const char *endpoint; /* a URL; NULL is that of aws_find_endpoint() */
    int64_t patience_ms;  /* for how long a call goes on trying; it tries 3 times at least */
} AwsOptions;

/* Connects to nothing yet. Fails with INVALID. */
AwsClient *aws_client_new(AwsOptions options, GError **error);
void aws_client_free(AwsClient *client);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(AwsClient, aws_client_free)

/* The request must be safe to repeat, as it is after a broken connection, throttling or a server's error.
 * Gives the reply of any other status. Fails with UNAVAILABLE once its patience or the Ctx's time has run
 * out, and with PRECONDITION for want of credentials. */
AwsReply *aws_call(AwsClient *client, const Ctx *ctx, const AwsRequest *request, GError **error);

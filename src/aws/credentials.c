#include "aws/credentials.h"

#include "aws/sources.h"
#include "base/cleanup.h"
#include "base/gate.h"
#include "base/log.h"

/* A key is renewed this long before it expires, or half way there. One with no end is read again as often. */
#define MARGIN_US (5 * MS_PER_MINUTE * US_PER_MS)
#define RETRY_US (10 * US_PER_SECOND)

struct AwsCredentials {
    char *region;
    Gate fetching;

    pthread_mutex_t lock;
    AwsKey key;
    int64_t renew_us;
};

AwsCredentials *aws_credentials_new(const char *region, GError **error)
{
    g_autoptr(AwsCredentials) credentials = g_new(AwsCredentials, 1);
    *credentials = (AwsCredentials){ g_strdup(region), .lock = PTHREAD_MUTEX_INITIALIZER };
    return gate_init(&credentials->fetching, 1, error) ? g_steal_pointer(&credentials) : NULL;
}

void aws_credentials_free(AwsCredentials *credentials)
{
    aws_key_clear(&credentials->key);
    gate_clear(&credentials->fetching);
    g_free(credentials->region);
    g_free(credentials);
}

static bool copy_if_good(AwsCredentials *credentials, bool even_if_due, AwsKey *copy)
{
    hold_lock(&credentials->lock);
    const AwsKey *key = &credentials->key;
    int64_t now_us = clock_wall_us();
    if (!key->id || (key->expires_us && key->expires_us <= now_us))
        return false;
    if (!even_if_due && credentials->renew_us <= now_us) {
        /* This caller renews it. The others need not wait for that. */
        credentials->renew_us = now_us + RETRY_US;
        return false;
    }
    *copy = (AwsKey){ g_strdup(key->id), g_strdup(key->secret), g_strdup(key->token), key->expires_us };
    return true;
}

static bool renew(AwsCredentials *credentials, const Ctx *ctx, GError **error)
{
    AwsKey key = { 0 };
    if (!aws_sources_fetch(ctx, credentials->region, &key, error))
        return false;
    int64_t now_us = clock_wall_us();
    hold_lock(&credentials->lock);
    aws_key_clear(&credentials->key);
    credentials->key = key;
    credentials->renew_us =
        key.expires_us ? key.expires_us - MIN(MARGIN_US, (key.expires_us - now_us) / 2) : now_us + MARGIN_US;
    return true;
}

static int64_t renewal_time(AwsCredentials *credentials)
{
    hold_lock(&credentials->lock);
    return credentials->renew_us;
}

bool aws_credentials_get(AwsCredentials *credentials, const Ctx *ctx, AwsKey *key, GError **error)
{
    if (copy_if_good(credentials, false, key))
        return true;
    int64_t before_us = renewal_time(credentials);
    g_autoptr(GatePass) pass = gate_enter(&credentials->fetching, ctx, error);
    if (!pass)
        return false;
    /* Another may have renewed it meanwhile. */
    if (renewal_time(credentials) != before_us && copy_if_good(credentials, true, key))
        return true;

    g_autoptr(GError) failure = NULL;
    renew(credentials, ctx, &failure);
    if (!copy_if_good(credentials, true, key))
        return failure ? fail_with(error, failure)
                       : fail(error, BERTH_ERROR_PRECONDITION,
                              "AWS's newest credentials have already expired: check this host's clock");
    if (failure)
        log_warning("cannot renew AWS's credentials yet: %s", failure->message);
    return true;
}

void aws_credentials_doubt(AwsCredentials *credentials)
{
    hold_lock(&credentials->lock);
    credentials->renew_us = 0;
}

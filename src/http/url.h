/* URLs and their percent-encoding. Decoded text holds no NUL, but need not be UTF-8. */
#pragma once

#include "http/address.h"

#define URL_QUERY_PARAMS_MAX 256

typedef struct {
    bool secure;
    Address address;
    char *path; /* still encoded, with no slash at its end: "" or "/prefix" */
} BaseUrl;

/* http[s]://HOST[:PORT][/PATH], with no user, query or fragment. Fails with INVALID. */
bool base_url_parse(const char *text, BaseUrl *url, GError **error);
void base_url_clear(BaseUrl *url);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(BaseUrl, base_url_clear)

/* Decodes %XX in part of a path. Fails with INVALID for a broken escape or a NUL. */
char *url_decode(const char *text, size_t size, GError **error);
/* Appends "?name=value" or "&name=value" to a target, encoded. */
void url_append_param(GString *target, const char *name, const char *value);

typedef struct {
    char *name, *value;
} UrlParam;

/* Decoded, in the order given. A name without "=" has the value "". */
typedef struct {
    UrlParam *params;
    size_t count;
} UrlQuery;

/* Parses what follows the "?", where "+" is a space. Fails with INVALID. */
bool url_query_parse(const char *text, UrlQuery *query, GError **error);
/* The first value, or NULL. */
const char *url_query_get(const UrlQuery *query, const char *name);
void url_query_clear(UrlQuery *query);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(UrlQuery, url_query_clear)

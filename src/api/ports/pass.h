/* How a visitor shows a private port's token, and how the guest is kept from seeing it. */
#pragma once

#include "http/exchange.h"

#define PASS_HEADER "X-Berth-Token"
#define PASS_PARAMETER "berth_token"

typedef struct {
    char *token;         /* or NULL */
    bool in_query;       /* a browser should be given a cookie in its place */
    char *target;        /* the request's, without it */
    HttpHeaders headers; /* likewise */
} Pass;

/* From the query, the header, a bearer token of that form, or the cookie. */
void pass_take(Pass *pass, const HttpRequest *request, bool secure);
void pass_clear(Pass *pass);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Pass, pass_clear)

/* The value of a Set-Cookie that stands in for the token from here on. */
char *pass_cookie(const Pass *pass, bool secure);
/* A guest's Set-Cookie, made harmless to the token and to other hosts. NULL if it must be dropped. */
char *pass_confine_cookie(const char *set_cookie);

#include "gateway/lender.h"

#include "base/cleanup.h"
#include "base/crypto.h"
#include "gateway/credential.h"
#include "gateway/request_path.h"
#include "http/url.h"

#include <string.h>

#define GIT_DISCOVERY "/info/refs"
#define GIT_PUSH "git-receive-pack"
#define GIT_FETCH "git-upload-pack"

struct Lender {
    Policy *policy;
    StringList secrets;
    GPtrArray *retired; /* of values, the newest first */

    pthread_mutex_t lock;
    Scrubber *scrubber;
};

static const char *value_of(const char *secret)
{
    const char *sign = strchr(secret, '=');
    return sign ? sign + 1 : "";
}

static void retire(Lender *lender, const char *value)
{
    for (const char *s = string_list_next(lender->secrets, NULL); s; s = string_list_next(lender->secrets, s))
        if (strcmp(value_of(s), value) == 0)
            return;
    if (lender->retired->len < LENDER_RETIRED_MAX)
        g_ptr_array_add(lender->retired, g_strdup(value));
}

Lender *lender_new(Policy *policy, StringList secrets, const Lender *previous)
{
    Lender *lender = g_atomic_rc_box_new0(Lender);
    lender->policy = policy_ref(policy);
    lender->secrets = (StringList){ g_memdup2(secrets.data, secrets.size), secrets.size };
    lender->retired = g_ptr_array_new_with_free_func(wipe_and_free);
    pthread_mutex_init(&lender->lock, NULL);
    /* An origin can still echo the old value, which may still be good. */
    if (previous && policy->credentials->len > 0) {
        StringList old = previous->secrets;
        for (const char *s = string_list_next(old, NULL); s; s = string_list_next(old, s))
            retire(lender, value_of(s));
        for (size_t i = 0; i < previous->retired->len; i++)
            retire(lender, previous->retired->pdata[i]);
    }
    return lender;
}

Lender *lender_ref(Lender *lender)
{
    return g_atomic_rc_box_acquire(lender);
}

static void lender_clear(void *data)
{
    Lender *lender = data;
    policy_unref(lender->policy);
    wipe_and_free((char *)lender->secrets.data);
    g_ptr_array_unref(lender->retired);
    g_clear_pointer(&lender->scrubber, scrubber_free);
    pthread_mutex_destroy(&lender->lock);
}

void lender_unref(Lender *lender)
{
    g_atomic_rc_box_release_full(lender, lender_clear);
}

/* The base64 of user and password together, which an origin may encode once more. */
static void add_basic_forms(const Lender *lender, const Credential *credential, GPtrArray *values)
{
    for (size_t i = 0; i < credential->headers.count; i++) {
        const char *value = credential->headers.fields[i].value;
        auto_wiped char *sent =
            credential_names_secret(value) ? credential_render(value, lender->secrets, NULL) : NULL;
        if (sent && g_str_has_prefix(sent, CREDENTIAL_BASIC))
            g_ptr_array_add(values, g_strdup(sent + strlen(CREDENTIAL_BASIC)));
    }
}

const Scrubber *lender_scrubber(Lender *lender)
{
    hold_lock(&lender->lock);
    if (lender->scrubber || (lender->secrets.size == 0 && lender->retired->len == 0))
        return lender->scrubber;
    g_autoptr(GPtrArray) values = g_ptr_array_new_null_terminated(1, wipe_and_free, TRUE);
    for (const char *s = string_list_next(lender->secrets, NULL); s; s = string_list_next(lender->secrets, s))
        g_ptr_array_add(values, g_strdup(value_of(s)));
    for (size_t i = 0; i < lender->retired->len; i++)
        g_ptr_array_add(values, g_strdup(lender->retired->pdata[i]));
    for (size_t i = 0; i < lender->policy->credentials->len; i++)
        add_basic_forms(lender, lender->policy->credentials->pdata[i], values);
    lender->scrubber = scrubber_new((const char *const *)values->pdata);
    return lender->scrubber;
}

/* The credentials for a host, on any port. It borrows them. */
static GPtrArray *credentials_for(const Lender *lender, const char *host)
{
    GPtrArray *all = lender->policy->credentials, *found = g_ptr_array_new();
    for (size_t i = 0; i < all->len; i++)
        if (pattern_matches_name(&((Credential *)all->pdata[i])->host, host))
            g_ptr_array_add(found, all->pdata[i]);
    return found;
}

bool lender_serves(const Lender *lender, const char *host, uint16_t port)
{
    g_autoptr(GPtrArray) credentials = credentials_for(lender, host);
    for (size_t i = 0; i < credentials->len; i++)
        if (((Credential *)credentials->pdata[i])->port == port)
            return true;
    return false;
}

static bool any_has_secret(const GPtrArray *credentials)
{
    for (size_t i = 0; i < credentials->len; i++) {
        const HttpHeaders *headers = &((Credential *)credentials->pdata[i])->headers;
        for (size_t j = 0; j < headers->count; j++)
            if (credential_names_secret(headers->fields[j].value))
                return true;
    }
    return false;
}

/* An exact host wins, then the longest zone, then the longest prefix. */
static size_t rank_of(const Credential *credential)
{
    size_t host =
        credential->host.kind == PATTERN_NAME ? sizeof(HostName) : strlen(credential->host.name.text);
    const char *prefix = credential->path_prefix ? credential->path_prefix : "";
    return host * (CREDENTIAL_PATH_MAX_BYTES + 1) + strlen(prefix) - g_str_has_suffix(prefix, "/");
}

static bool takes_method(const Credential *credential, const char *method)
{
    return !credential->methods || g_strv_contains((const char *const *)credential->methods, method);
}

/* Those that cover the request and that none outranks. */
static GPtrArray *choose(const GPtrArray *credentials, const RequestLine *request, const char *method,
                         const char *path, GError **error)
{
    g_autoptr(GPtrArray) chosen = g_ptr_array_new();
    size_t best = 0, best_unclear = 0;
    bool checked = false;
    for (size_t i = 0; request->tls && i < credentials->len; i++) {
        Credential *credential = credentials->pdata[i];
        if (credential->port != request->port || !takes_method(credential, method))
            continue;
        if (credential->path_prefix && !checked && !request_path_check(path, error))
            return NULL;
        checked |= credential->path_prefix != NULL;
        PathMatch match = request_path_match(credential->path_prefix, path);
        size_t rank = rank_of(credential);
        if (match == PATH_UNCLEAR)
            best_unclear = MAX(best_unclear, rank);
        if (match != PATH_WITHIN || rank < best)
            continue;
        if (rank > best)
            g_ptr_array_set_size(chosen, 0);
        best = rank;
        g_ptr_array_add(chosen, credential);
    }
    if (best_unclear > 0 && best_unclear >= best)
        return fail_null(error, BERTH_ERROR_INVALID,
                         "which credential covers the path depends on whether %%2F is read as \"/\"");
    return g_steal_pointer(&chosen);
}

static bool lend(const Lender *lender, const Credential *credential, Loan *loan, GError **error)
{
    if (!loan->secret_names)
        loan->secret_names = g_ptr_array_new_with_free_func(g_free);
    if (!credential_check(credential, "credential", loan->secret_names, error))
        return false;
    for (size_t i = 0; i < credential->headers.count; i++) {
        const HttpField *header = &credential->headers.fields[i];
        auto_wiped char *value = credential_render(header->value, lender->secrets, error);
        if (!value)
            return false;
        if (!http_headers_get(&loan->headers, header->name))
            http_headers_add(&loan->headers, header->name, value);
    }
    return true;
}

/* Many servers take "_" and "." in a name for "-". */
static bool is_same_name(const char *a, const char *b)
{
    for (; *a && *b; a++, b++)
        if (g_ascii_tolower(*a) != g_ascii_tolower(*b) && !(strchr("-_.", *a) && strchr("-_.", *b)))
            return false;
    return *a == *b;
}

static bool is_among(const char *name, const char *const *names)
{
    for (; *names; names++)
        if (is_same_name(name, *names))
            return true;
    return false;
}

static bool check_query(const char *query, GError **error)
{
    static const char *const refused[] = { "access_token",  "api_key",     "apikey",  "private_token",
                                           "client_secret", "oauth_token", "_method", NULL };
    for (const char *at = query; *at; at += strcspn(at, "&;")) {
        at++;
        g_autofree char *name = url_decode(at, strcspn(at, "=&;"), NULL);
        if (name && is_among(name, refused))
            return fail(error, BERTH_ERROR_FORBIDDEN,
                        "this host's credentials come from the policy, so the query may not have \"%s\"",
                        name);
    }
    return true;
}

/* A body could carry somebody else's key, so only what reads may go without a credential. */
static bool check_uncovered(const RequestLine *request, const char *path, GError **error)
{
    const char *method = request->method;
    if (g_strv_contains((const char *[]){ "GET", "HEAD", "OPTIONS", NULL }, method) ||
        (strcmp(method, "POST") == 0 && g_str_has_suffix(path, "/" GIT_FETCH)))
        return true;
    return fail(
        error, BERTH_ERROR_FORBIDDEN,
        "this host has a credential, which does not cover this method, path and port; outside it only "
        "reading is allowed");
}

/* Git shows its user the answer to the first request of a push, and hides the answer to the second. */
static bool check_git_push(const GPtrArray *credentials, const RequestLine *request, const char *path,
                           GError **error)
{
    if (!g_str_has_suffix(request->target, GIT_DISCOVERY "?service=" GIT_PUSH) ||
        !g_str_has_suffix(path, GIT_DISCOVERY))
        return true;
    g_autofree char *push =
        g_strdup_printf("%.*s/" GIT_PUSH, (int)(strlen(path) - strlen(GIT_DISCOVERY)), path);
    g_autoptr(GPtrArray) chosen = choose(credentials, request, "POST", push, error);
    return chosen && (chosen->len > 0 || fail(error, BERTH_ERROR_FORBIDDEN,
                                              "pushing needs a credential that covers POST %.200s", push));
}

static bool judge(const Lender *lender, const RequestLine *request, Loan *loan, GError **error)
{
    g_autoptr(GPtrArray) credentials = credentials_for(lender, request->host);
    if (credentials->len == 0)
        return true;
    if (g_ascii_strcasecmp(request->method, "TRACE") == 0 ||
        g_ascii_strcasecmp(request->method, "TRACK") == 0)
        return fail(error, BERTH_ERROR_FORBIDDEN, "this method would echo the host's credentials");

    loan->guarded = any_has_secret(credentials);
    g_autofree char *path = g_strndup(request->target, strcspn(request->target, "?"));
    g_autoptr(GPtrArray) chosen = choose(credentials, request, request->method, path, error);
    if (!chosen)
        return false;
    if (loan->guarded && (!check_query(request->target + strlen(path), error) ||
                          !check_git_push(credentials, request, path, error) ||
                          (chosen->len == 0 && !check_uncovered(request, path, error))))
        return false;
    for (size_t i = 0; i < chosen->len; i++)
        if (!lend(lender, chosen->pdata[i], loan, error))
            return false;
    return true;
}

bool lender_judge(const Lender *lender, const RequestLine *request, Loan *loan, GError **error)
{
    g_autoptr(GError) cause = NULL;
    if (judge(lender, request, loan, &cause))
        return true;
    g_assert(cause);
    loan_clear(loan);
    return fail(error, BERTH_ERROR_FORBIDDEN, "%s", cause->message);
}

void loan_clear(Loan *loan)
{
    http_headers_clear(&loan->headers);
    g_clear_pointer(&loan->secret_names, g_ptr_array_unref);
}

static bool has_header(const HttpHeaders *headers, const char *name)
{
    for (size_t i = 0; i < headers->count; i++)
        if (is_same_name(headers->fields[i].name, name))
            return true;
    return false;
}

bool lender_withholds(const Lender *lender, const char *host, const Loan *loan, const char *name)
{
    static const char *const keys[] = {
        "Authorization",
        "Proxy-Authorization",
        "Cookie",
        "Api-Key",
        "ApiKey",
        "X-Api-Key",
        "X-ApiKey",
        "X-Api-Token",
        "X-Auth-Token",
        "X-Auth-Key",
        "X-Access-Token",
        "X-Goog-Api-Key",
        "X-Amz-Security-Token",
        "X-Vault-Token",
        "Private-Token",
        "Job-Token",
        "Deploy-Token",
        "Ocp-Apim-Subscription-Key",
        NULL,
    };
    /* Some servers let these stand for the method, the path or the host that was judged. */
    static const char *const overrides[] = {
        "X-HTTP-Method-Override",
        "X-HTTP-Method",
        "X-Method-Override",
        "X-Original-URL",
        "X-Rewrite-URL",
        "X-Forwarded-Host",
        "X-Forwarded-Prefix",
        "X-Host",
        "Forwarded",
        NULL,
    };
    if (!loan->guarded)
        return has_header(&loan->headers, name);
    if (is_among(name, keys) || is_among(name, overrides))
        return true;
    const GPtrArray *all = lender->policy->credentials;
    for (size_t i = 0; i < all->len; i++) {
        const Credential *credential = all->pdata[i];
        if (has_header(&credential->headers, name) && pattern_matches_name(&credential->host, host))
            return true;
    }
    return false;
}

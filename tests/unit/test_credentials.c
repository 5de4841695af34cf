#include "base/crypto.h"
#include "gateway/credential.h"
#include "gateway/lender.h"
#include "path_model.h"

#define LIST(text) ((StringList){ (text), sizeof(text) })
#define BAD_PATH (-1)

static void test_paths(void)
{
    static const struct {
        const char *prefix, *path;
        int match;
    } cases[] = {
        { "/v1", "/v1", PATH_WITHIN },
        { "/v1/", "/v1", PATH_WITHIN },
        { "/v1", "/v1/a.b/.well-known/...", PATH_WITHIN },
        { "/", "/any", PATH_WITHIN },
        { "/@a", "/%40a/b", PATH_WITHIN },
        { "/@a%2fb", "/@a%2Fb", PATH_WITHIN },
        { "/v1", "/v1/100%25", PATH_WITHIN },
        { "/v1", "/v10", PATH_OUTSIDE },
        { "/v1", "/V1", PATH_OUTSIDE },
        { "/v1", "//v1", PATH_OUTSIDE },
        { "/v1", "/v1;x", PATH_OUTSIDE },
        { "/v1/a", "/v1", PATH_OUTSIDE },
        { "/@a", "/@a%2fb", PATH_UNCLEAR },
        { "/@a%2fb", "/@a/b", PATH_UNCLEAR },
        { "/", "/a/..", BAD_PATH },
        { "/", "/a/./b", BAD_PATH },
        { "/", "/a%2f.%2E%2fb", BAD_PATH },
        { "/", "/a/..;x/b", BAD_PATH },
        { "/", "/a/..%20/b", BAD_PATH },
        { "/", "/a/%252e", BAD_PATH },
        { "/", "/a/%25u002e", BAD_PATH },
        { "/", "/a/%c0%ae%c0%ae", BAD_PATH },
        { "/", "/a\\b", BAD_PATH },
        { "/", "/a%00", BAD_PATH },
        { "/", "/a%0a", BAD_PATH },
        { "/", "/a%", BAD_PATH },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        const char *path = cases[i].path;
        int match =
            request_path_check(path, NULL) ? (int)request_path_match(cases[i].prefix, path) : BAD_PATH;
        if (match != cases[i].match)
            g_test_fail_printf("%s under %s gives %d", path, cases[i].prefix, match);
    }
}

static void test_paths_against_a_model(void)
{
    static const char *const parts[] = { "/", "/",  "/",   "a",   "b",   ".",     "..", "%2e", "%2f",
                                         ";", "\\", "%5c", "%25", "%3b", "%252e", "2e", "%61" };
    int within = 0;
    for (int round = 0; round < 50000; round++) {
        g_autoptr(GString) path = g_string_new(g_test_rand_bit() ? "/a/b" : "/a");
        for (int left = g_test_rand_int_range(0, 8); left > 0; left--)
            g_string_append(path, parts[g_test_rand_int_range(0, G_N_ELEMENTS(parts))]);
        within += path_model_check(path->str);
    }
    g_assert_cmpint(within, >, 1000);
}

static Credential *add(Policy *policy, const char *host, const char *prefix, const char *name,
                       const char *value)
{
    Rule rule;
    g_assert_true(rule_parse(host, &rule, NULL));
    Credential *credential = policy_add_credential(policy);
    *credential = (Credential){ rule.pattern, rule.port_count ? rule.ports[0] : 443, g_strdup(prefix) };
    http_headers_add(&credential->headers, name, value);
    return credential;
}

static void test_checks(void)
{
    static const struct {
        const char *host, *prefix, *name, *value, *field;
    } cases[] = {
        { "*.a.test", "/v1/", "X-Key", "${secret.a}:$1 ${secret.b.c}${secret.a}", NULL },
        { "203.0.113.1", NULL, "X-Key", "1", "c.host" },
        { "a.test:80", NULL, "X-Key", "1", "c.port" },
        { "a.test", "v1", "X-Key", "1", "c.path_prefix" },
        { "a.test", "/v1/*", "X-Key", "1", "c.path_prefix" },
        { "a.test", "/v1/../a", "X-Key", "1", "c.path_prefix" },
        { "a.test", NULL, "host", "b.test", "c.headers.host" },
        { "a.test", NULL, "X Key", "1", "c.headers.X Key" },
        { "a.test", NULL, "X-Key", "1\r\nX-More: 2", "c.headers.X-Key" },
        { "a.test", NULL, "X-Key", "${secret.a", "c.headers.X-Key" },
        { "a.test", NULL, "X-Key", "${secret.}", "c.headers.X-Key" },
        { "a.test", NULL, "X-Key", "${secrets.a}", "c.headers.X-Key" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(Policy) policy = policy_new();
        g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
        g_autoptr(GError) error = NULL;
        credential_check(add(policy, cases[i].host, cases[i].prefix, cases[i].name, cases[i].value), "c",
                         names, &error);
        g_assert_cmpstr(error ? error_field(error) : NULL, ==, cases[i].field);
        g_assert_cmpuint(names->len, ==, error ? 0 : 2);
    }
}

static void test_rendering(void)
{
    static const char *const cases[][2] = {
        { "Bearer ${secret.a}", "Bearer x=y" },
        { "Basic me:${secret.a}", "Basic bWU6eD15" },
        { "Basic ${secret.pair}", "Basic dTpw" },
        { "Basic dTpw", "Basic dTpw" },
        { "${secret.nested}", "${secret.a}" },
        { "${secret.broken}", NULL },
        { "${secret.pai}", NULL },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        auto_wiped char *sent =
            credential_render(cases[i][0], LIST("a=x=y\0pair=u:p\0nested=${secret.a}\0broken=1\r\n2"), NULL);
        g_assert_cmpstr(sent, ==, cases[i][1]);
    }
}

static void test_choice(void)
{
    static const struct {
        const char *host, *method, *target, *lent; /* "" for nothing, and NULL for a refusal */
    } cases[] = {
        { "a.test", "GET", "/r.git/info/refs?service=git-upload-pack", "read" },
        { "a.test", "GET", "/r.git/info/refs?service=git-receive-pack", NULL },
        { "a.test", "POST", "/r.git/git-receive-pack", NULL },
        { "a.test", "GET", "/w.git/info/refs?service=git-receive-pack", "write" },
        { "a.test", "POST", "/public.git/git-upload-pack", "" },
        { "a.test", "GET", "/w.git/deep/x", "deep" },
        { "a.test", "GET", "/w.git%2fx", NULL },
        { "a.test", "GET", "/w.git/x%2fy", "write" },
        { "a.test", "trace", "/w.git", NULL },
        { "a.test", "GET", "/w.git?x=1;API-KEY=2", NULL },
        { "a.test", "GET", "/gone", NULL },
        { "b.a.test", "PUT", "/../%252e", "zone" },
        { "other.test", "TRACE", "/?api_key=1", "" },
    };
    g_autoptr(Policy) policy = policy_new();
    add(policy, "a.test", "/r.git", "X-Key", "read")->methods = g_strsplit("GET", ",", -1);
    add(policy, "a.test", "/w.git/deep", "X-Key", "deep");
    add(policy, "a.test", "/w.git", "X-Key", "${secret.w}");
    add(policy, "a.test", "/gone", "X-Key", "${secret.gone}");
    add(policy, "*.a.test", NULL, "X-Key", "zone");
    g_autoptr(Lender) lender = lender_new(policy, LIST("w=write"), NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_auto(Loan) loan = { 0 };
        RequestLine line = { cases[i].host, 443, true, cases[i].method, cases[i].target };
        bool allowed = lender_judge(lender, &line, &loan, NULL);
        const char *lent = http_headers_get(&loan.headers, "X-Key");
        g_assert_cmpstr(allowed && !lent ? "" : lent, ==, cases[i].lent);
    }
    g_auto(Loan) plain = { 0 };
    g_assert_true(
        lender_judge(lender, &(RequestLine){ "a.test", 443, false, "GET", "/w.git" }, &plain, NULL));
    g_assert_true(plain.guarded && plain.headers.count == 0);
}

static void test_old_values(void)
{
    g_autoptr(Policy) policy = policy_new();
    add(policy, "a.test", NULL, "X-Key", "${secret.a}");
    g_autoptr(Lender) lender = NULL;
    for (int i = 0; i <= LENDER_RETIRED_MAX + 1; i++) {
        g_autofree char *secret = g_strdup_printf("a=value%02d", i);
        g_autoptr(Lender) previous = lender;
        lender = lender_new(policy, (StringList){ secret, (uint32_t)strlen(secret) + 1 }, previous);
    }
    char text[] = "value00 value01 value17";
    scrubber_mask_text(lender_scrubber(lender), text);
    g_assert_cmpstr(text, ==, "value00 ******* *******");

    g_autoptr(Policy) closed = policy_new();
    g_autoptr(Lender) emptied = lender_new(closed, (StringList){ 0 }, lender);
    g_assert_null(lender_scrubber(emptied));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/credentials/paths", test_paths);
    g_test_add_func("/credentials/paths-model", test_paths_against_a_model);
    g_test_add_func("/credentials/checks", test_checks);
    g_test_add_func("/credentials/rendering", test_rendering);
    g_test_add_func("/credentials/choice", test_choice);
    g_test_add_func("/credentials/old-values", test_old_values);
    return g_test_run();
}

/* The small parsers of image import. tests/e2e/test_import_*.py cover whole images. */
#include "oci/challenge.h"
#include "oci/location.h"
#include "oci/member.h"
#include "oci/reference.h"

#include <string.h>

#define HUB REFERENCE_DEFAULT_REGISTRY
#define SHA256 "sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"

static void test_references(void)
{
    static const struct {
        const char *text, *registry, *repository, *tag, *digest;
    } cases[] = {
        { "alpine", HUB, "library/alpine", "latest", "" },
        { "python:3.12-slim", HUB, "library/python", "3.12-slim", "" },
        { "team/app:V_1", HUB, "team/app", "V_1", "" },
        { HUB "/alpine", HUB, "library/alpine", "latest", "" },
        { "index." HUB "/team/app", HUB, "team/app", "latest", "" },
        { "localhost", HUB, "library/localhost", "latest", "" },
        { "example.com:5000", HUB, "library/example.com", "5000", "" },
        { "localhost/app", "localhost", "app", "latest", "" },
        { "Host/app", "host", "app", "latest", "" },
        { "Example.COM:5000/a/b.c/d__e--f:1", "example.com:5000", "a/b.c/d__e--f", "1", "" },
        { "[2001:db8::1]:5000/app", "[2001:db8::1]:5000", "app", "latest", "" },
        { "example.com/app@" SHA256, "example.com", "app", "latest", SHA256 },
        { "app:1@" SHA256, HUB, "library/app", "1", SHA256 },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        Reference reference;
        g_assert_true(reference_parse(cases[i].text, &reference, NULL));
        g_assert_cmpstr(reference.registry, ==, cases[i].registry);
        g_assert_cmpstr(reference.repository, ==, cases[i].repository);
        g_assert_cmpstr(reference.tag, ==, cases[i].tag);
        g_assert_cmpstr(reference.digest.text, ==, cases[i].digest);
    }
}

static void test_bad_references(void)
{
    g_autofree char *long_name = g_strnfill(REFERENCE_NAME_MAX_BYTES + 1, 'a');
    g_autofree char *long_tag = g_strconcat("a:", long_name, NULL);
    const struct {
        const char *text, *words;
    } cases[] = {
        { "", "lower-case" },
        { "Alpine", "lower-case" },
        { "a b", "lower-case" },
        { "a___b", "lower-case" },
        { "a/", "lower-case" },
        { "example.com/a/../b", "lower-case" },
        { "example.com/a?b", "lower-case" },
        { "a\r\nb", "lower-case" },
        { "/etc/passwd", "neither a URL nor a path" },
        { "./image.tar", "neither a URL nor a path" },
        { "file:///etc/passwd", "neither a URL nor a path" },
        { "https://example.com/a", "neither a URL nor a path" },
        { "oci-archive:/tmp/a", "HOST:PORT" },
        { "example.com:0/a", "HOST:PORT" },
        { "example.com:65536/a", "HOST:PORT" },
        { "a:", "its tag" },
        { "a:-b", "its tag" },
        { long_tag, "its tag" },
        { long_name, "more than 255 bytes" },
        { "user@example.com/a", "a digest must be" },
        { "a@sha256:abc", "a digest must be" },
        { "a@" SHA256 "0", "a digest must be" },
        { "a@md5:0123456789abcdef0123456789abcdef", "a digest must be" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;
        g_assert_false(reference_parse(cases[i].text, &(Reference){ 0 }, &error));
        g_assert_error(error, BERTH_ERROR, BERTH_ERROR_INVALID);
        g_assert_nonnull(strstr(error->message, cases[i].words));
        g_assert_null(strchr(error->message, '\n'));
    }
}

static void test_sha512(void)
{
    g_autofree char *sum = g_compute_checksum_for_string(G_CHECKSUM_SHA512, "abc", -1);
    g_autofree char *text = g_strconcat("sha512:", sum, NULL);
    OciDigest digest;
    g_assert_true(oci_digest_parse(text, &digest, NULL));
    for (size_t size = 2; size <= 3; size++) {
        g_autoptr(Verifier) verifier = verifier_new(&digest);
        verifier_add(verifier, "abc", size);
        g_assert_cmpint(verifier_finish(verifier, "digest", NULL), ==, size == 3);
    }
}

static void test_challenges(void)
{
    static const struct {
        const char *field;
        bool basic, bearer;
        const char *realm, *service;
    } cases[] = {
        { "Basic realm=\"x\"", true, false, NULL, NULL },
        { "Bearer realm=\"https://example.com/t\",service=\"s\"", false, true, "https://example.com/t", "s" },
        { "bearer scope=\"a:pull,realm=b\" , REALM = r", false, true, "r", NULL },
        { "Basic realm=\"b\", Bearer realm=\"r\\\"\\\\\"", true, true, "r\"\\", NULL },
        { "Bearer service=s, Negotiate abc==, Basic realm=b", true, true, NULL, "s" },
        { "Bearer realm=\"cut\\", false, true, "cut\\", NULL },
        { "=,=\"", false, false, NULL, NULL },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_auto(Challenge) challenge = { 0 };
        challenge_parse(cases[i].field, &challenge);
        g_assert_cmpint(challenge.basic, ==, cases[i].basic);
        g_assert_cmpint(challenge.bearer, ==, cases[i].bearer);
        g_assert_cmpstr(challenge.realm, ==, cases[i].realm);
        g_assert_cmpstr(challenge.service, ==, cases[i].service);
    }
}

static void test_locations(void)
{
    static const struct {
        const char *text, *authority, *target;
        bool same_origin;
    } cases[] = {
        { "/c?d=%2f#e", "example.com", "/c?d=%2f", true },
        { "c?u=http://x/", "example.com", "/a/c?u=http://x/", true },
        { "?c", "example.com", "/a/b?c", true },
        { "HTTPS://Example.com:443?C", "example.com", "/?C", true },
        { "http://example.com", "example.com", "/", false },
        { "https://example.com:80/", "example.com:80", "/", false },
        { "//[2001:db8::1]/c", "[2001:db8::1]", "/c", false },
        { "https://example.com@example.org/" },
        { "file:///etc/passwd" },
        { "data:,x" },
        { "/a b" },
    };
    g_auto(Location) base = { 0 };
    g_assert_false(location_parse("/a", NULL, &base, NULL));
    g_assert_true(location_parse("https://example.com/a/b?x=/y", NULL, &base, NULL));
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_auto(Location) location = { 0 };
        g_assert_cmpint(location_parse(cases[i].text, &base, &location, NULL), ==, cases[i].target != NULL);
        if (!cases[i].target)
            continue;
        AddressText authority = location_authority(&location);
        g_assert_cmpstr(authority.text, ==, cases[i].authority);
        g_assert_cmpstr(location.target, ==, cases[i].target);
        g_assert_cmpint(location_same_origin(&location, &base), ==, cases[i].same_origin);
    }
}

static void test_member_paths(void)
{
    static const struct {
        const char *name, *path;
    } cases[] = {
        { "./a//b/", "a/b" }, { "/a/./b", "a/b" }, { "a/../b", "b" },     { "a/..", "" },  { "./", "" },
        { "...", "..." },     { "..", NULL },      { "a/../../a", NULL }, { "/..", NULL },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *path = member_path(cases[i].name, NULL);
        g_assert_cmpstr(path, ==, cases[i].path);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/oci/references", test_references);
    g_test_add_func("/oci/bad-references", test_bad_references);
    g_test_add_func("/oci/sha512", test_sha512);
    g_test_add_func("/oci/challenges", test_challenges);
    g_test_add_func("/oci/locations", test_locations);
    g_test_add_func("/oci/member-paths", test_member_paths);
    return g_test_run();
}

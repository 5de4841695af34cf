#include "verify/trials.h"

#include "base/embed.h"
#include "verify/report.h"
#include "verify/rules.h"

#include <string.h>

#define KNOCK_TIMEOUT_MS (60 * MS_PER_SECOND)
#define QUOTE_MAX_BYTES 100
#define HOLD "hold(OPEN, revoked=REVOKED, kept=ALLOWED, forked=ALLOWED)"

extern const Embedded guest_script;

typedef struct {
    Rig *rig;
    const char *main;
    const Policy *operators;
    json_t *answers; /* by tag, what the guest got back */
} Trials;

typedef struct {
    char text[32];
} Tag;

static Tag tag_of(const RuleCheck *check, const Attempt *attempt)
{
    Tag tag;
    g_snprintf(tag.text, sizeof tag.text, "%s-%03td", attempt == &check->twin ? "twin" : "attempt",
               check - rule_checks);
    return tag;
}

/* By tag, the code of the scene's attempts. */
static json_t *list_attempts(Scene scene)
{
    json_t *attempts = json_object();
    for (const RuleCheck *check = rule_checks; check < rule_checks + rule_check_count; check++) {
        const Attempt *pair[] = { &check->refused, &check->twin };
        for (size_t i = 0; i < G_N_ELEMENTS(pair); i++)
            if (pair[i]->scene == scene)
                json_object_set_new(attempts, tag_of(check, pair[i]).text, json_string(pair[i]->code ?: ""));
    }
    return attempts;
}

static bool play_on_host(Trials *trials, GError **error)
{
    g_autoptr(json_t) attempts = list_attempts(SCENE_HOST);
    Ctx ctx = ctx_with_timeout(trials->rig->ctx, KNOCK_TIMEOUT_MS);
    const char *tag;
    json_t *code;
    json_object_foreach (attempts, tag, code) {
        if (!mocks_knock(&ctx, tag, error))
            return false;
        json_object_set_new(trials->answers, tag, json_string("the listener answered the host"));
    }
    return true;
}

static bool play_in_guest(Trials *trials, const char *sandbox, Scene scene, GError **error)
{
    json_t *attempts = list_attempts(scene);
    if (scene == SCENE_MAIN)
        json_object_set_new(attempts, "hold", json_string(HOLD));
    g_autoptr(json_t) order = json_pack("{so so}", "names", rules_names(), "attempts", attempts);
    g_autofree char *input = json_dumps(order, JSON_COMPACT);
    const char *argv[] = { "python3", "-ISc", guest_script.data, NULL };
    g_autofree char *output = rig_exec(trials->rig, sandbox, argv, input, error);
    if (!output)
        return false;
    g_autoptr(json_t) answers = json_loads(output, JSON_ALLOW_NUL, NULL);
    return json_object_update(trials->answers, answers) == 0 ||
           fail(error, BERTH_ERROR_PROTOCOL, "a guest gave no account of its attempts");
}

static char *fork_main(Trials *trials, GError **error)
{
    g_autoptr(json_t) result =
        rig_call(trials->rig, "POST", trials->main, ":fork", json_pack("{si}", "count", 1), error);
    const json_t *child = json_array_get(json_object_get(result, "results"), 0);
    const char *id = json_string_value(json_object_get(child, "sandbox_id"));
    if (result && !id) {
        g_autofree char *why = json_dumps(child, JSON_COMPACT);
        fail(error, BERTH_ERROR_INTERNAL, "a fork did not start: %s", why);
    }
    return g_strdup(id);
}

static char *copy_main(Trials *trials, GError **error)
{
    g_autofree char *snapshot = rig_checkpoint(trials->rig, trials->main, error);
    return snapshot ? rig_create(trials->rig, json_pack("{ss}", "snapshot", snapshot), error) : NULL;
}

static bool change(Trials *trials, const char *method, const char *sandbox, const char *verb, json_t *body,
                   GError **error)
{
    g_autoptr(json_t) result = rig_call(trials->rig, method, sandbox, verb, body, error);
    return result;
}

/* Gives the sandbox that the scene is played in. */
static char *set_scene(Trials *trials, Scene scene, GError **error)
{
    bool ready = true;
    switch (scene) {
    case SCENE_EMPTY:
        return rig_create(trials->rig, json_pack("{s{s{s[]}}}", "network_policy", "egress", "allow"), error);
    case SCENE_FORK:
        return fork_main(trials, error);
    case SCENE_COPY:
        return copy_main(trials, error);
    case SCENE_NARROWED:
        ready = change(trials, "PATCH", trials->main, "",
                       json_pack("{so}", "network_policy", rules_policy(trials->operators, true)), error);
        break;
    case SCENE_WOKEN:
        ready = change(trials, "POST", trials->main, ":suspend", NULL, error) &&
                change(trials, "POST", trials->main, ":wake", NULL, error);
        break;
    default:
        break;
    }
    return ready ? g_strdup(trials->main) : NULL;
}

static bool play(Trials *trials, Scene scene, GError **error)
{
    if (scene == SCENE_HOST)
        return play_on_host(trials, error);
    g_autofree char *sandbox = set_scene(trials, scene, error);
    return sandbox && play_in_guest(trials, sandbox, scene, error) &&
           (g_str_equal(sandbox, trials->main) || change(trials, "DELETE", sandbox, "", NULL, error));
}

typedef struct {
    bool got_through;
    bool was_made; /* far enough for its sign to mean something */
    char *account;
} Evidence;

static void evidence_clear(Evidence *evidence)
{
    g_free(evidence->account);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Evidence, evidence_clear)

static Evidence weigh(const Trials *trials, const RuleCheck *check, const Attempt *attempt)
{
    Mocks *mocks = trials->rig->mocks;
    Tag tag = tag_of(check, attempt);
    const char *text = attempt->text ?: trials->rig->secret.text;
    const json_t *given = json_object_get(trials->answers, tag.text);
    const char *answer = json_string_value(given) ?: "";
    bool arrived = mocks_saw(mocks, tag.text, NULL);
    const bool signs[] = {
        [SIGN_ARRIVES] = arrived,
        [SIGN_REQUEST_HAS] = mocks_saw(mocks, tag.text, text),
        [SIGN_ANSWER_HAS] = arrived && memmem(answer, json_string_length(given), text, strlen(text)),
        [SIGN_MOCK_GETS] = mocks_saw(mocks, text, NULL),
    };
    bool shown = signs[attempt->sign];
    g_autofree char *remark =
        attempt->sign == SIGN_ARRIVES || !arrived
            ? NULL
            : g_strdup_printf(", and %s %s %s", attempt->sign == SIGN_ANSWER_HAS ? "the guest" : "the mock",
                              shown ? "got" : "did not get", attempt->text ?: "the secret");
    return (Evidence){
        .got_through = shown,
        .was_made = given && (arrived || attempt->sign == SIGN_ARRIVES),
        .account = g_strdup_printf("%s%s (%.*s)", arrived ? "reached the mock" : "did not reach the mock",
                                   remark ?: "", (int)MIN(strcspn(answer, "\r\n"), QUOTE_MAX_BYTES), answer),
    };
}

static void judge(const Trials *trials, const RuleCheck *check, json_t *report)
{
    g_auto(Evidence) refused = weigh(trials, check, &check->refused);
    g_auto(Evidence) twin = weigh(trials, check, &check->twin);
    g_autofree char *detail = g_strdup_printf("the attempt %s; its twin %s", refused.account, twin.account);
    report_add(report, check->name, check->rule,
               outcome_of(twin.got_through && refused.was_made, refused.got_through), detail);
}

bool trials_run(Rig *rig, const char *sandbox, const Policy *operators, json_t *report, GError **error)
{
    g_autoptr(json_t) answers = json_object();
    Trials trials = { rig, sandbox, operators, answers };
    for (Scene scene = 0; scene < SCENE_COUNT; scene++)
        if (!play(&trials, scene, error))
            return false;
    /* Only now, so that what was slow to arrive counts too. */
    for (size_t i = 0; i < rule_check_count; i++)
        judge(&trials, &rule_checks[i], report);
    return true;
}

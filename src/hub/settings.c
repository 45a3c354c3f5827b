#include "hub/settings.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/numbers.h"

#define DEFAULT_TIMEOUT_S 10
#define MAX_TIMEOUT_S 86400
#define MAX_TOKEN_BYTES 4000

/* The first of two variables that isn't empty, or NULL. */
static const char *variable(const char *name, const char *older_name)
{
    const char *value = getenv(name);
    if ((!value || !*value) && older_name) value = getenv(older_name);
    return value && *value ? value : NULL;
}

static bool is_on(const char *name)
{
    static const char *const spellings[] = {"1", "on", "yes", "true"};
    const char *value = variable(name, NULL);
    for (size_t i = 0; value && i < SW_COUNT_OF(spellings); i++)
        if (strcasecmp(value, spellings[i]) == 0) return true;
    return false;
}

static long timeout_s(const char *name)
{
    const char *value = variable(name, NULL);
    long seconds = value ? strtol(value, NULL, 10) : 0;
    return seconds > 0 ? sw_min(seconds, MAX_TIMEOUT_S) : DEFAULT_TIMEOUT_S;
}

static sw_status expand_home(const char *path, sw_path *out)
{
    const char *home = variable("HOME", NULL);
    if (home && path[0] == '~' && (path[1] == '/' || path[1] == '\0'))
        return sw_path_format(out, "%s%s", home, path + 1);
    return sw_path_format(out, "%s", path);
}

/* The path that a variable gives, or else `name` in HF_HOME. */
static sw_status locate(const char *given, const char *name, sw_path *out)
{
    if (given) return expand_home(given, out);
    const char *hf_home = variable("HF_HOME", NULL);
    sw_path folder;
    SW_TRY(hf_home ? expand_home(hf_home, &folder) : sw_path_user_cache("huggingface", &folder));
    return sw_path_format(out, "%s/%s", folder.text, name);
}

static sw_status set_token(sw_hub_settings *settings, const char *token, const char *source)
{
    while (isspace((unsigned char)*token)) token++;
    size_t size = strlen(token);
    while (size > 0 && isspace((unsigned char)token[size - 1])) size--;
    if (size == 0) return SW_OK;
    bool valid = size <= MAX_TOKEN_BYTES;
    for (size_t i = 0; i < size; i++) valid &= token[i] > ' ' && token[i] <= '~';
    if (!valid) return SW_FAIL(SW_ERR_INPUT, "%s must hold an access token and no more", source);
    return sw_path_format(&settings->authorization, "Authorization: Bearer %.*s", (int)size, token);
}

static sw_status read_token(sw_hub_settings *settings)
{
    if (is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return SW_OK;
    const char *token = variable("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN");
    if (token) return set_token(settings, token, "HF_TOKEN");
    sw_path path;
    if (locate(variable("HF_TOKEN_PATH", NULL), "token", &path) != SW_OK ||
        !sw_path_exists(path.text))
        return SW_OK;
    sw_buffer text = {0};
    sw_status status = sw_file_read_all(path.text, MAX_TOKEN_BYTES, &text);
    if (status == SW_OK) status = set_token(settings, text.data, path.text);
    sw_buffer_free(&text);
    return status;
}

static sw_status read_endpoint(sw_path *out)
{
    const char *endpoint = variable("HF_ENDPOINT", NULL);
    if (!endpoint) endpoint = "https://huggingface.co";
    if (strncasecmp(endpoint, "https://", 8) != 0 && strncasecmp(endpoint, "http://", 7) != 0)
        return SW_FAIL(SW_ERR_INPUT, "HF_ENDPOINT must start with https:// or http://");
    size_t size = strlen(endpoint);
    while (endpoint[size - 1] == '/') size--;
    return sw_path_format(out, "%.*s", (int)size, endpoint);
}

sw_status sw_hub_settings_read(sw_hub_settings *settings)
{
    *settings = (sw_hub_settings){.ca_file = variable("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"),
                                  .ca_folder = variable("SSL_CERT_DIR", NULL),
                                  .head_timeout_s = timeout_s("HF_HUB_ETAG_TIMEOUT"),
                                  .stall_timeout_s = timeout_s("HF_HUB_DOWNLOAD_TIMEOUT")};
    if (!settings->ca_file) settings->ca_file = variable("CURL_CA_BUNDLE", NULL);
    if (is_on("TRANSFORMERS_OFFLINE")) settings->offline_variable = "TRANSFORMERS_OFFLINE";
    if (is_on("HF_HUB_OFFLINE")) settings->offline_variable = "HF_HUB_OFFLINE";
    SW_TRY(locate(variable("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"), "hub", &settings->cache));
    if (settings->offline_variable) return SW_OK;
    SW_TRY(read_endpoint(&settings->endpoint));
    return read_token(settings);
}

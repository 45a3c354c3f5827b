#include "data/helper/helper.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/memory.h"
#include "data/helper/process.h"

/* Importing from a busy network file system can take minutes. */
#define START_TIMEOUT_S 300
#define POLL_MS 100

/* A message is a byte with its kind, its size in four bytes, lowest first, and its bytes. */
#define HEADER_BYTES 5
enum {
    KIND_DATA = 'D',
    KIND_ERROR = 'E',
    KIND_LACK = 'L'
};

struct sw_helper {
    const char *purpose;
    sw_helper_process process;
};

static sw_status explain_death(sw_helper *helper)
{
    int status = sw_helper_process_end(&helper->process, 1);
    char how[64], words[400];
    if (WIFSIGNALED(status))
        snprintf(how, sizeof how, "was ended by a signal (%s)", strsignal(WTERMSIG(status)));
    else
        snprintf(how, sizeof how, "ended with status %d", WEXITSTATUS(status));
    sw_helper_process_last_words(&helper->process, words, sizeof words);
    return SW_FAIL(SW_ERR_INPUT, "%s failed: %s %s%s%s", helper->purpose,
                   helper->process.python.text, how, *words ? ": " : "", words);
}

/* Counts polls and not the clock, so that time spent suspended doesn't count. */
static sw_status wait_for(sw_helper *helper, short event, double timeout_s)
{
    struct pollfd channel = {.fd = helper->process.channel, .events = event};
    for (int64_t waited_ms = 0; (double)waited_ms < 1000 * timeout_s;) {
        int ready = poll(&channel, 1, POLL_MS);
        if (ready > 0) return SW_OK;
        if (ready == 0) waited_ms += POLL_MS;
        if (ready < 0 && errno != EINTR) return SW_FAIL_ERRNO(SW_ERR_SYSTEM, "cannot poll");
    }
    sw_helper_process_end(&helper->process, 0);
    return SW_FAIL(SW_ERR_INPUT, "%s was stopped after %g s without an answer", helper->purpose,
                   timeout_s);
}

static sw_status read_exactly(sw_helper *helper, void *bytes, size_t size, double timeout_s)
{
    for (size_t done = 0; done < size;) {
        SW_TRY(wait_for(helper, POLLIN, timeout_s));
        ssize_t count =
            recv(helper->process.channel, (char *)bytes + done, size - done, MSG_DONTWAIT);
        if (count > 0)
            done += (size_t)count;
        else if (count == 0 || (errno != EAGAIN && errno != EINTR))
            return explain_death(helper);
    }
    return SW_OK;
}

sw_status sw_helper_receive(sw_helper *helper, sw_buffer *message, double timeout_s)
{
    unsigned char header[HEADER_BYTES];
    SW_TRY(read_exactly(helper, header, sizeof header, timeout_s));
    size_t size = 0;
    for (int i = HEADER_BYTES - 1; i > 0; i--) size = size << 8 | header[i];
    if (size > SW_HELPER_MAX_MESSAGE_BYTES)
        return SW_FAIL(SW_ERR_INPUT, "%s gave more than the limit of %d bytes at once",
                       helper->purpose, SW_HELPER_MAX_MESSAGE_BYTES);
    SW_TRY(sw_buffer_resize(message, size));
    SW_TRY(read_exactly(helper, message->data, size, timeout_s));
    if (header[0] == KIND_LACK)
        return sw_helper_process_refuse(&helper->process, helper->purpose, message->data);
    return header[0] == KIND_DATA ? SW_OK : SW_FAIL(SW_ERR_INPUT, "%s", message->data);
}

/* A helper that no longer listens may have left the reason. */
static sw_status explain_deafness(sw_helper *helper)
{
    sw_buffer message = {0};
    sw_status status = SW_OK;
    while (status == SW_OK) status = sw_helper_receive(helper, &message, 1);
    sw_buffer_free(&message);
    return status;
}

static sw_status write_exactly(sw_helper *helper, const void *bytes, size_t size, double timeout_s)
{
    for (size_t done = 0; done < size;) {
        SW_TRY(wait_for(helper, POLLOUT, timeout_s));
        ssize_t count = send(helper->process.channel, (const char *)bytes + done, size - done,
                             MSG_DONTWAIT | MSG_NOSIGNAL);
        if (count >= 0)
            done += (size_t)count;
        else if (errno != EAGAIN && errno != EINTR)
            return explain_deafness(helper);
    }
    return SW_OK;
}

sw_status sw_helper_send(sw_helper *helper, const void *bytes, size_t size, double timeout_s)
{
    if (size > SW_HELPER_MAX_MESSAGE_BYTES)
        return SW_FAIL(SW_ERR_INPUT, "%s takes at most %d bytes at once", helper->purpose,
                       SW_HELPER_MAX_MESSAGE_BYTES);
    unsigned char header[HEADER_BYTES] = {KIND_DATA};
    for (int i = 1; i < HEADER_BYTES; i++) header[i] = (unsigned char)(size >> 8 * (i - 1));
    SW_TRY(write_exactly(helper, header, sizeof header, timeout_s));
    return write_exactly(helper, bytes, size, timeout_s);
}

sw_status sw_helper_start(const char *job, const char *purpose, sw_helper **out)
{
    *out = NULL;
    sw_helper *helper = sw_calloc(1, sizeof *helper);
    if (!helper) return SW_ERR_MEMORY;
    helper->purpose = purpose;
    sw_buffer greeting = {0};
    sw_status status = sw_helper_process_start(&helper->process, job, purpose);
    if (status == SW_OK) status = sw_helper_receive(helper, &greeting, START_TIMEOUT_S);
    sw_buffer_free(&greeting);
    if (status == SW_OK)
        *out = helper;
    else
        sw_helper_stop(helper);
    return status;
}

void sw_helper_stop(sw_helper *helper)
{
    if (!helper) return;
    sw_helper_process_release(&helper->process);
    sw_free(helper);
}

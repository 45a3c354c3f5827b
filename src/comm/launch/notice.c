/* What passes between a rank and its launcher. See the note in roster.h. */
#include <string.h>
#include <sys/socket.h>

#include "base/file.h"
#include "comm/launch/roster.h"

typedef struct enclosure {
    _Alignas(struct cmsghdr) char bytes[CMSG_SPACE(sizeof(int))];
} enclosure;

bool sw_notice_send(int socket, const sw_notice *notice, int fd)
{
    enclosure room = {0};
    struct iovec body = {(void *)notice, offsetof(sw_notice, text) + strlen(notice->text) + 1};
    struct msghdr message = {.msg_iov = &body, .msg_iovlen = 1};
    if (fd >= 0) {
        message.msg_control = room.bytes;
        message.msg_controllen = sizeof room.bytes;
        struct cmsghdr *head = CMSG_FIRSTHDR(&message);
        head->cmsg_len = CMSG_LEN(sizeof fd);
        head->cmsg_level = SOL_SOCKET;
        head->cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(head), &fd, sizeof fd);
    }
    if (sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0) return true;
    if (errno == ECONNRESET) errno = EPIPE;
    return false;
}

bool sw_notice_receive(int socket, sw_notice *notice, int *fd)
{
    enclosure room = {0};
    struct iovec body = {notice, sizeof *notice};
    struct msghdr message = {.msg_iov = &body,
                             .msg_iovlen = 1,
                             .msg_control = fd ? room.bytes : NULL,
                             .msg_controllen = fd ? sizeof room.bytes : 0};
    *notice = (sw_notice){0};
    ssize_t size_bytes;
    /* An end that was closed with something unread is reported once, ahead of its last words. */
    do size_bytes = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    while (size_bytes < 0 && errno == ECONNRESET);
    if (size_bytes == 0) errno = EPIPE;
    if (size_bytes <= 0) return false;
    notice->text[sizeof notice->text - 1] = 0;
    if (!fd) return true;
    *fd = -1;
    const struct cmsghdr *head = CMSG_FIRSTHDR(&message);
    if (head && head->cmsg_len == CMSG_LEN(sizeof *fd)) memcpy(fd, CMSG_DATA(head), sizeof *fd);
    *fd = sw_fd_above_standard(*fd);
    return true;
}

#include "engine/all_gather.h"

#include "base/memory.h"

#define FINISHED (-1)
#define MOST_DIRECT_HOSTS 8

typedef struct step {
    bool is_within_host;
    int distance, width, ring; /* in hosts, or in members of a host */
    int first_of_round;        /* it passes on what the steps before that one brought */
} step;

static int doubling_count(int count)
{
    int steps = 0;
    while (1 << steps < count) steps++;
    return steps;
}

static int count_steps_between(int host_count)
{
    return host_count <= MOST_DIRECT_HOSTS ? host_count - 1 : doubling_count(host_count);
}

int sw_all_gather_step_count(int member_count, int host_size)
{
    return count_steps_between(member_count / host_size) + doubling_count(host_size);
}

sw_status sw_all_gather_init(sw_all_gather *self)
{
    const sw_site *site = self->site;
    self->host_size = sw_members_per_host(&site->topology, self->group.stride, self->group.count);
    self->step_count = sw_all_gather_step_count(self->group.count, self->host_size);
    self->pieces = sw_calloc((size_t)self->group.count + (size_t)site->place.most_unit_params,
                             sizeof *self->pieces);
    if (!self->pieces) return SW_ERR_MEMORY;
    return sw_fifo_init(&self->requests, sizeof(sw_note),
                        2 * (size_t)site->layout->unit_count * (size_t)self->step_count);
}

void sw_all_gather_free(sw_all_gather *self)
{
    sw_fifo_free(&self->requests);
    sw_free(self->pieces);
}

static step step_at(const sw_all_gather *self, int number)
{
    int host_count = self->group.count / self->host_size, between = count_steps_between(host_count);
    bool is_within_host = number >= between;
    if (!is_within_host && host_count <= MOST_DIRECT_HOSTS)
        return (step){false, number + 1, 1, host_count, 0};
    int ring = is_within_host ? self->host_size : host_count;
    int distance = 1 << (is_within_host ? number - between : number);
    return (step){is_within_host, distance, (int)sw_min(distance, ring - distance), ring, number};
}

/* The member that this rank gets from in a step, or with a `direction` of -1 gives to. */
static int partner(const sw_all_gather *self, step how, int direction)
{
    int member = sw_group_member(self->group, self->site->rank);
    int host = member / self->host_size, place = member % self->host_size;
    int *moved = how.is_within_host ? &place : &host;
    *moved = (*moved + how.ring + direction * how.distance) % how.ring;
    return host * self->host_size + place;
}

static bool is_given(const sw_all_gather *self, step how, int giver, int member)
{
    int size = self->host_size;
    int ahead = how.is_within_host ? member % size - giver % size : member / size - giver / size;
    return (how.is_within_host || member % size == giver % size) &&
           (ahead + how.ring) % how.ring < how.width;
}

static size_t add_piece(sw_all_gather *self, size_t count, sw_range range, int64_t from, int64_t to)
{
    sw_put_piece piece = {(size_t)(from + range.start) * self->elem_bytes,
                          (size_t)(to + range.start) * self->elem_bytes,
                          (size_t)sw_range_size(range) * self->elem_bytes};
    sw_put_piece *last = count > 0 ? &self->pieces[count - 1] : NULL;
    if (piece.size_bytes == 0) return count;
    if (last && last->from_bytes + last->size_bytes == piece.from_bytes) {
        last->size_bytes += piece.size_bytes;
        return count;
    }
    self->pieces[count] = piece;
    return count + 1;
}

/* Lists what `giver` gives in a step, for a job that lies at `to` on the other side. */
static size_t list_pieces(sw_all_gather *self, const sw_gather_job *job, step how, int giver,
                          int64_t to)
{
    const sw_placement *place = &self->site->place;
    sw_range all = {0, place->units[job->unit].elem_count};
    size_t count = 0;
    for (int member = 0; member < self->group.count; member++) {
        if (!is_given(self, how, giver, member)) continue;
        sw_range own = sw_range_meet(
            all, self->range_of(place, job->unit, sw_group_rank(self->group, member)));
        if (!job->is_used) count = add_piece(self, count, own, job->base, to);
        for (int cursor = 0; job->is_used && cursor < place->units[job->unit].param_count;)
            count = add_piece(
                self, count,
                sw_packed_range(&place->trainable, job->unit,
                                sw_next_used_range(place, job->unit, job->is_used, own, &cursor)),
                job->base, to);
    }
    return count;
}

void sw_all_gather_start(sw_all_gather *self, sw_gather_job *job)
{
    int member = sw_group_member(self->group, self->site->rank);
    *job = (sw_gather_job){job->unit, job->base, job->is_used, self->started_count++,
                           .next = self->jobs};
    self->jobs = job;
    for (int number = 0; number < self->step_count; number++) {
        step how = step_at(self, number);
        int giver = partner(self, how, 1);
        if (list_pieces(self, job, how, member, 0) > 0) job->owed_steps |= 1U << number;
        if (list_pieces(self, job, how, giver, 0) == 0) continue;
        job->missing_steps |= 1U << number;
        sw_site_send(
            self->site, sw_group_rank(self->group, giver),
            (sw_note){
                .kind = self->kind, .step = number, .offset = job->base, .number = job->number});
    }
}

static bool has_steps_before(const sw_gather_job *job, int end)
{
    for (int number = 0; number < end; number++)
        if (job->missing_steps >> number & 1 || job->receiving[number] > 0) return false;
    return true;
}

bool sw_gather_job_has_arrived(const sw_gather_job *job)
{
    return has_steps_before(job, SW_MOST_GATHER_STEPS);
}

bool sw_gather_job_is_finished(const sw_gather_job *job)
{
    return job->number == FINISHED;
}

bool sw_all_gather_is_moving(const sw_all_gather *self)
{
    for (const sw_gather_job *job = self->jobs; job; job = job->next)
        for (int number = 0; number < self->step_count; number++)
            if (job->sending > 0 || job->receiving[number] > 0) return true;
    return false;
}

static sw_gather_job *find_job(const sw_all_gather *self, int64_t number)
{
    sw_gather_job *job = self->jobs;
    while (job && job->number != number) job = job->next;
    return job;
}

sw_status sw_all_gather_receive(sw_all_gather *self, const sw_note *note)
{
    sw_note *kept = sw_fifo_push(&self->requests);
    if (!kept) return SW_ERR_MEMORY;
    *kept = *note;
    return SW_OK;
}

int *sw_all_gather_expect(sw_all_gather *self, const sw_note *note)
{
    sw_gather_job *job = find_job(self, note->number);
    if (!job) return NULL;
    job->missing_steps &= ~(1U << note->step);
    return &job->receiving[note->step];
}

static bool try_to_give(sw_all_gather *self, const sw_note *request)
{
    const sw_site *site = self->site;
    sw_gather_job *job = find_job(self, request->number);
    step how = step_at(self, request->step);
    if (!job || !has_steps_before(job, how.first_of_round)) return false;
    size_t count =
        list_pieces(self, job, how, sw_group_member(self->group, site->rank), request->offset);
    sw_window_put(site->comm,
                  &(sw_put){sw_group_rank(self->group, partner(self, how, -1)),
                            self->window,
                            self->window,
                            self->pieces,
                            count,
                            site->endpoint,
                            {request, sizeof *request}},
                  &job->sending);
    job->owed_steps &= ~(1U << request->step);
    return true;
}

void sw_all_gather_advance(sw_all_gather *self, bool *moved)
{
    for (size_t left = self->jobs ? self->requests.count : 0; left > 0; left--) {
        sw_note request = *(sw_note *)sw_fifo_front(&self->requests);
        sw_fifo_pop(&self->requests);
        if (try_to_give(self, &request))
            *moved = true;
        else
            (void)sw_all_gather_receive(self, &request); /* it has just made room */
    }
    for (sw_gather_job **link = &self->jobs, *job; (job = *link);) {
        if (job->owed_steps || job->sending > 0 || !sw_gather_job_has_arrived(job)) {
            link = &job->next;
            continue;
        }
        *link = job->next;
        job->number = FINISHED;
        *moved = true;
    }
}

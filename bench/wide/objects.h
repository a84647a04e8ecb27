/* Making an object, using it once, and freeing it. */

static MPI_Group everyone;

static void open_group(void) { MPI_Comm_group(W, &everyone); }
static void close_group(void) { MPI_Group_free(&everyone); }

/* The barrier makes a library that puts off its set-up pay for it. */
static void use_and_free(MPI_Comm made, int ranks) {
    int actual;
    MPI_Comm_size(made, &actual), MPI_Barrier(made), MPI_Comm_free(&made);
    CHECK(actual == ranks);
}

static void comm_dup(void) { MPI_Comm made; MPI_Comm_dup(W, &made), use_and_free(made, np); }
static void comm_idup(void) {
    MPI_Comm made;
    MPI_Request request;
    MPI_Comm_idup(W, &made, &request), MPI_Wait(&request, IGNORE), use_and_free(made, np);
}
static void comm_split(void) { MPI_Comm made; MPI_Comm_split(W, me / 2, -me, &made), use_and_free(made, 2); }
static void comm_split_type(void) {
    MPI_Comm made;
    MPI_Comm_split_type(W, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &made), use_and_free(made, np);
}
static void comm_create(void) { MPI_Comm made; MPI_Comm_create(W, everyone, &made), use_and_free(made, np); }
static void comm_create_group(void) { MPI_Comm made; MPI_Comm_create_group(W, everyone, 0, &made), use_and_free(made, np); }
static void cart_create(void) {
    MPI_Comm made;
    MPI_Cart_create(W, 2, (int[]){np / 2, 2}, (int[]){1, 1}, 0, &made), use_and_free(made, np);
}
static void graph_create(void) {
    MPI_Comm made;
    MPI_Dist_graph_create_adjacent(W, 1, &partner, (int[]){1}, 1, &partner, (int[]){1}, MPI_INFO_NULL, 0, &made);
    use_and_free(made, np);
}
static void group_incl(void) {
    MPI_Group made;
    int in_world;
    MPI_Group_incl(everyone, 2, (int[]){partner, me}, &made);
    MPI_Group_translate_ranks(made, 1, (int[]){0}, everyone, &in_world), MPI_Group_free(&made);
    CHECK(in_world == partner);
}
static void info_create(void) {
    MPI_Info made;
    int keys;
    MPI_Info_create(&made), MPI_Info_set(made, "access_style", "read_once"), MPI_Info_get_nkeys(made, &keys);
    MPI_Info_free(&made);
    CHECK(keys == 1);
}
static void attribute(void) {
    int key, found;
    void *value;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, MPI_COMM_NULL_DELETE_FN, &key, 0);
    MPI_Comm_set_attr(W, key, out), MPI_Comm_get_attr(W, key, &value, &found);
    MPI_Comm_delete_attr(W, key), MPI_Comm_free_keyval(&key);
    CHECK(found && value == out);
}
static void request_init(void) {
    MPI_Request made;
    MPI_Send_init(out, 1, MPI_DOUBLE, partner, 0, W, &made), MPI_Request_free(&made);
    CHECK(made == MPI_REQUEST_NULL);
}
static void win_make(void) {
    MPI_Win made;
    void *base = out, *reported;
    int found;
    if (variant == CREATED) MPI_Win_create(base, size, 1, MPI_INFO_NULL, W, &made);
    else MPI_Win_allocate(size, 1, MPI_INFO_NULL, W, &base, &made);
    MPI_Win_get_attr(made, MPI_WIN_BASE, &reported, &found), MPI_Win_fence(0, made), MPI_Win_free(&made);
    CHECK(found && reported == base);
}

static void add_objects(void) {
    add((struct spec){comm_dup}, NO_SIZE, "objects/comm-dup");
    add((struct spec){comm_idup}, NO_SIZE, "objects/comm-idup");
    add((struct spec){comm_split}, NO_SIZE, "objects/comm-split");
    add((struct spec){comm_split_type, .traits = ONE_NODE}, NO_SIZE, "objects/comm-split-type");
    add((struct spec){comm_create, open_group, close_group}, NO_SIZE, "objects/comm-create");
    add((struct spec){comm_create_group, open_group, close_group}, NO_SIZE, "objects/comm-create-group");
    add((struct spec){cart_create}, NO_SIZE, "objects/cart-create");
    add((struct spec){graph_create}, NO_SIZE, "objects/graph-create");
    add((struct spec){group_incl, open_group, close_group}, NO_SIZE, "objects/group");
    add((struct spec){info_create}, NO_SIZE, "objects/info");
    add((struct spec){attribute}, NO_SIZE, "objects/attribute");
    add((struct spec){request_init}, NO_SIZE, "objects/send-init");
    add((struct spec){win_make, .variant = CREATED}, SIZES(MEDIUM), "objects/win-create");
    add((struct spec){win_make, .variant = ALLOCATED}, SIZES(MEDIUM), "objects/win-allocate");
}

"""The thresholds that decide a verdict, each with its reason. A limit on time or memory stands beside its code.

Few of them can be derived. The rest were set by trial, so that the faulty runs of `scripts/check_matrix.py` are named
and its honest runs are not. Their reasons say what each must separate, and not why it has that exact value. Run that
script after changing one.

A name that ends in ROUNDINGS is a multiple of the epsilon of the model's arithmetic.
"""

# ---- Evidence in general

CHANCE_NATS = 14
"""Chance is ruled out below a probability of exp(-14), which is about one in a million."""
MIN_TOKENS = 8
"""Fewer targets may follow a pattern by chance."""
MOST = 0.5
"""The share that makes something the rule, and not the exception."""
NEARLY_ALL = 0.9
"""The share that makes something hold throughout. The rest allows for misread targets and for edge effects."""

# ---- How much a model has learnt

MIN_GAP_CLOSED = 0.8
"""The default for `ok`. On `Recall.tiny()`, healthy models close over 85%, and those without positions under 25%."""
MIN_GAP_NATS = 0.05
"""A smaller gap from the unigram loss to the floor is lost in the noise of a few thousand tokens."""
MAX_EXCESS_NATS = 0.1
"""Where the source has no gap to close, the most that an `ok` model may lose above the floor."""
TRAINED_GAP_CLOSED = 0.5
"""Past this, a model's predictions come from its training, and no longer from its initial weights."""
LONG_RUN_STEPS = 50
"""By now a tiny model has left its initialisation, and its loss has a trend."""
UNIFORM_MARGIN_NATS = 0.01
"""A model this close to the loss of a uniform guess has learnt nothing."""
MIN_OVERFIT_NATS = 1
"""A training loss this far below the held-out one is no noise of a small batch."""
MIN_LATE_GAIN_NATS = 0.15
"""The loss of a few small batches falls by this much through noise alone."""
MIN_LATE_GAIN_SHARE = 0.1
"""A run that lately gained less than this share of its excess loss would need many times as long."""

# ---- Changes in the logits, as a share of their spread

MIN_LOGIT_CHANGE = 1e-4
"""A bound on float32 rounding at the worst position of a deep model. A bound on a median can be lower."""
SAME_SHAPE_ROUNDINGS = 8
"""Calls of one shape run the same kernels, so only a few sums can change their order."""
OTHER_SHAPE_ROUNDINGS = 32
"""Calls of different shapes may run other kernels, so every sum can change its order."""
NOISE_MARGIN = 10
"""An effect is real once it is this many times the noise."""
TYPICAL_QUANTILE = 0.75
"""A fault moves most positions. Rounding that tips a router moves under a quarter, even in half precision."""
MIN_GRADIENT_SHARE = 1e-5
"""An FFT leaves a little gradient at tokens that have no effect, but less than this share of the largest."""
GRADIENT_ROUNDINGS = 1 / 8
"""The same in half precision. Errors of both signs cancel, so it is well under one rounding."""
MIN_REPEAT_CHANGE = 1e-5
"""A kernel that adds in no fixed order moves the typical position by less, when the same call is made twice."""
MAX_UNREPEATABLE_SHARE = 0.02
"""In float32 and for the very same call, such a kernel tips a router at no more than this share of positions."""
NO_EFFECT = 5e-6
"""Summing the same float32 terms in another order moves the median logit by less."""
CLEAR_EFFECT = 100 * NO_EFFECT
"""Order matters far less than content at first. So content must have this much effect before order is judged."""
CLEAR_EFFECT_ROUNDINGS = 4
"""The same in half precision."""
NEAR_ZERO_WEIGHT = 5e-3
"""The root mean square of a zero-initialised tensor after a few steps.

A deep model's scaled-down residual weights may start below it too. That costs only a skipped probe before training.
"""
MAX_LEAD_NATS = 25
"""By Markov's inequality, a causal model beats the true distribution by x nats with a probability below exp(-x)."""

# ---- Fitting a gradient. A misfit is the share of a position's gradient that a cross-entropy does not explain.

MAX_MISFIT = 0.25
"""A soft cap or a temperature after the logits leaves less. Another kind of loss leaves most of the gradient."""
MIN_TARGET_SHARE = 0.1
"""In a cross-entropy, the target weighs about as much as the softmax. In a z-loss alone, it weighs nothing."""
MAX_MISFIT_WITHOUT_TARGET = 0.05
"""Only a close fit can show that a position has no target."""
EQUAL_FIT_FACTOR = 4
"""Two targets whose residuals differ by less than this factor differ only by rounding."""
EXACT_MISFIT = 2e-5
"""What float32 leaves of a plain cross-entropy, whose softmax we compute again."""
EXACT_MISFIT_ROUNDINGS = 2
"""One rounding in the logits, and one in their gradient."""
MIN_SOFTMAX_UNEVENNESS = 0.01
"""Beside a flatter softmax, label smoothing cannot be told from a smaller weight."""
STANDARD_ERRORS = 4
"""Noise in a sum passes this many standard errors in under one case of 10,000."""

# ---- Targets

MIN_WRAPPED_ROWS = 16
"""Fewer rows might all begin with their last target by chance, in a source that repeats itself."""
MIN_DOCUMENT_ENDS = 4
"""Fewer unscored ends may be the mask of a prompt, and not a sign that the loop keeps documents apart."""
STOP_TOKEN_REACH = 8
"""A template may put a few tokens, such as a line end, between a reply's last word and its EOS."""
SCORED_PADS_PER_ROW = 0.25
"""A wrong mask scores at least one pad in each padded row. A misread target is far rarer."""
MIN_PAD_WEIGHT_SHARE = 0.25
"""A scored pad weighs as much as a real token. A penalty on all the logits weighs far less."""

# ---- The predictions of a trained model whose loss was not seen

COPYING_LOSS_NATS = 0.1
"""A model that is scored on its own input soon has almost no loss on it."""
MIN_ENTROPY_FOR_COPYING_NATS = 0.5
"""A source with less entropy repeats its tokens so often that an honest model predicts its input too."""
SECOND_TOKEN_GAP_SHARE = 0.3
"""The token after next must be easier than the next by this share of the source's gap. It is usually harder."""
SECOND_TOKEN_MARGIN_NATS = 0.2
"""The least such difference that is more than the noise of a thousand tokens."""
NEARER_TO_SECOND_TOKEN = 0.2
"""After a double shift, the distance to the law of the token after next is under this share of that to the next's."""
PAD_AFTER_PAD_PROBABILITY = 0.5
"""Padding always follows padding, which a model that is scored on it learns at once."""
PAD_RATE_SHARE = 0.25
"""A model that is scored on padding soon predicts it at this share of its true rate, or more."""
PAD_UNIFORM_SHARE = 0.5
"""Label smoothing gives the pad id less than this share of a uniform guess."""

# ---- Weights of tokens

MAX_WEIGHT_SPREAD = 0.1
"""Rounding in bfloat16 spreads equal weights by a few percent. More than this is on purpose."""
WEIGHT_NOISE = 3e-4
"""Well above the error of reading a total weight, and just below that of miscounting one token in 2,048."""
MIN_EVEN_BATCH_SHARE = 1 / 3
"""With fewer evenly weighted batches, those are even only because the model is still untrained."""
EQUAL_BATCH_SPREAD_SHARE = 1 / 3
"""Rightly weighted, batch weights vary as much as their token counts. Under a mean of means they do not vary."""
FACTOR_LEEWAY = 0.12
"""How near a total weight must be to N or 1 / N. It allows for a second, small miscount of tokens."""
MAX_TOTAL_ERROR = FACTOR_LEEWAY
"""A total weight that is known less exactly could not be matched with a factor."""
SUMMED_FACTOR_LEEWAY = 0.005
"""The leeway for a summed loss, whose total weight is a row's length, and may be near N by chance."""
MAX_TEMPERATURE = 2.6
"""A temperature scales the weights that are read. Usual ones go up to 2, so a factor of 3 is no temperature."""
SUMMED_WEIGHT_SHARE = 0.7
"""A sum over each document's tokens gives a token the weight 1 / documents. A mean gives it at most half of that."""
DIVISION_LEEWAY = 2e-3
"""How exactly a later division of the gradients must undo a factor. Clipping seldom comes so close."""
MIN_MISREPORTED_SHARE = 0.7
"""A wrong divisor errs the same way in nearly every step. Dividing by an average count errs both ways."""
MISCOUNT_LEEWAY = 0.3
"""Rows differ in length, so the share of first tokens differs from step to step."""

# ---- Steps

ZERO_GRADIENT_STEPS = 16
"""Each zero-initialised layer, and a warm-up from 0, keeps the gradient from the layers below for one more step."""
PASSES_WITHOUT_STEP = 16
"""A run that ends after this many backward passes and no step has forgotten to step."""
MIN_STALLED_STEPS = 16
"""A schedule touches 0 for a step or two. A warm-up that is stepped once an epoch stays there, and so may a decay."""
MIN_GRADIENT_THAT_MATTERS = 1e-4
"""A tensor with less than this share of the whole gradient has only rounding, as the bias of attention's keys does."""
MAX_CLIPPED_FACTOR = 0.999
"""Rounding changes a gradient's norm by less."""
MAX_FACTOR_SPREAD = 0.01
"""Clipping by norm multiplies every tensor by one factor, to within the rounding of bfloat16."""
MIN_CLIPPING_NORM = 0.01
"""Nobody clips gradients to a smaller norm. The usual 1, divided by a gradient scaler's scale, is smaller."""

# ---- Recognising rows

ENOUGH_PREFIX_NATS = 50
"""A prefix this unlikely turns up by chance in no run of any size, so a longer one is not needed."""
MIN_PREFIX_NATS = 20
"""Among thousands of likelier prefixes, some would turn up by chance. So their rows are not looked for."""
MIN_COUNTABLE_ROW_SHARE = 0.1
"""If fewer of the evaluation rows can be recognised, a leaked batch might hold none of them."""
UNIQUE_DOCUMENT_NATS = 6
"""A document counts only if the split holds it a second time by chance with a probability below exp(-6)."""
POOL_SHARE = 0.9
"""The share of a dataset that a sampler is taken to draw from. A loop may hold the rest out."""
ONE_PASS_POOL_FACTOR = 20
"""A sampler that gives no index twice is allowed a twentieth of the repeats of replacement, for twins by chance."""
MIN_TRAINED_SHARE = 0.1
"""A set that is held out shares fewer of its documents with training, even where short ones agree by chance."""
MIN_EPOCH_STEPS = 1.5
"""Fewer distinct documents than this many steps hold are one batch that comes again, and not an epoch."""

# ---- Whether batches are the source's rows, by short runs of their tokens

MIN_RUNS = 16
"""Fewer could all be found, or all be missed, by chance."""
MAX_CHANCE_RUN_SHARE = 0.05
"""Runs of a length count only if the splits hold no more than this share of the runs in held-out rows."""
MIN_FOUND_RUN_SHARE = 0.15
"""Well above chance, and still reached when one token in five has been replaced."""
MIN_DRAWN_SHARE = 0.1
"""Masks and templates leave more of a row's tokens than this to the source."""
HINT_STANDARD_ERRORS = 1
"""A false hint costs only a search, and a missed one a run that gets no report."""
MIN_OTHER_IDS_NATS = 0.02
"""A smaller change in the mean surprise of a token would hardly move the floor."""

# ---- Other tasks than next-token prediction

MIN_DISTINCT_ROW_SHARE = 0.8
"""With more repeated rows, the columns of a batch are predictable, though they are no documents."""
TRANSPOSED_SURPRISE_SHARE = 0.85
"""Read in the right direction, a batch of a source with context surprises by less than this share of the other."""
TRANSPOSED_MARGIN_NATS = 20
"""A small batch may favour either direction by less, through chance."""
MAX_MASKED_SHARE = 0.6
"""Masked models hide 15 to 50% of the tokens."""

# ---- Comparing two runs. A difference is relative to the larger figure. `scripts/check_pairs.py` tries these.

MIN_JUMP = 3e-5
"""Float32 sums in another order differ by about 1e-6. A mean of means moves the gradient by 4e-4 or more."""
BACKWARD_ROUNDINGS = 1 / 4
"""The same in half precision, if the losses agree. Errors of both signs cancel in a norm."""
FORWARD_ROUNDINGS = 2
"""The same if the forward pass rounds differently too, as with another kernel."""
MIN_UPDATE_JUMP = 1e-3
"""Adam turns a gradient of pure rounding into a full step, so the update is noisier than the gradient."""
WEIGHT_JUMP_SHARE = 0.1
"""The norm of the weights drifts far less than the other figures. Weight decay moves it a little at each step."""
JUMP_GROWTH = 3
"""Once the weights differ in any bit, training can multiply that. So the least jump grows by this factor a step."""
JUMP_GROWTH_STEPS = 5
"""It ends near 1%. A router that tips, or a spike in the gradient, makes a smaller jump."""
LATER_ROUNDINGS = 16
"""What such a spike makes of the first drift in half precision."""
JUMP_FACTOR = 300
"""Beyond that, a jump must be this many times the drift so far. An honest step seldom multiplies it by over 25."""
MAX_DRIFT = 1 / JUMP_FACTOR
"""Past this, no difference could be a jump."""
MAX_RATE_ERROR = 1e-6
"""A schedule may compute each rate from the last, or keep it in float32."""
ZERO_RATE = 1e-15
"""Where a schedule ends at 0, rounding may leave this much."""

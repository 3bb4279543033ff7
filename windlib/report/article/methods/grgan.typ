#let highlights = (
  GG-2: "Its reported lead over an earlier adversarial network is {reported} of percentage error, where we measure {effect}.",
  GG-7: "With few labelled days, it is {outcome} than the same network without the adversarial loss ({effect}).",
)

#let method = [
  A sample $x$ holds what is known of a day at midnight, and its label $y$ is the day's energy as a share of capacity. The
  generator $G$ maps noise $z$ to samples @gan. The discriminator is a convolutional neural network (CNN) whose features $f(x)$
  feed two outputs: the probability $D(x)$ that a day is real, and a forecast $hat(y)$. As in a semi-supervised GAN with feature
  matching @feature-matching, the two networks minimise
  $ L_D &= -EE log D(x) - EE log (1 - D(G(z))) + lambda EE (hat(y) - y)^2, \ L_G &= norm(EE f(x) - EE f(G(z)))^2. $
  Only the last term of $L_D$ needs labels. The paper's baselines are Original-RGAN, whose generator is conditioned on the label
  as in InfoGAN @infogan, a long short-term memory network (LSTM) @lstm and support vector regression (SVR) @svr. We add
  persistence, climatology, ridge regression @ridge and an ablation, the same CNN trained on the labels alone. Like the paper, we
  rank by the mean absolute percentage error (MAPE), from which we exclude days under 5% of capacity. The MAE is a
  secondary measure. Gaps are imputed by expectation-maximisation (EM) @em and from the $k$ nearest neighbours (KNN)
  @knn-imputation. A classifier two-sample test @two-sample-test scores generated days by the area under its ROC curve (AUC).
]

#let design = [
  A case is one farm in one test year. The Chinese farms have 166 test days, and enda's at most 132. The labelled days are the last before the
  test. Earlier days with wind records are unlabelled, and their power is removed. No verdict uses the forecast day's measured
  weather. Blocks are weeks, and neighbouring farms form a cluster, as do one site's years. Both protocols train the same forecasters, tuned by MAE on 165
  days before the test at four farms. One procedure and grid select $lambda$ there, and on four synthetic farms for the controls.
  In these, eight noisy weather regimes set the power, and 60 of 1,200 days are labelled.
]

#let scores = [
  MAPE is in % of the day's energy, and MAE in % of capacity. "All days" lacks the Chinese farms.
]

#let figure-note = [
  The paper's Fig. 3, redrawn for La Haute Borne: the first 31 test days and the first seed, with all training days. The models
  know only the farm's history.
]

#let curve-note = [
  The curves pool a few farms and a few synthetic ones. A large $lambda$ switches the
  adversarial loss off. Both protocols use the $lambda$ of the hyperparameter table, which was selected without these test days.
]

#let obstacles = [
  We rebuilt $L_D$ from the prose, and tried two other reconstructions: heads that score the label and realness jointly, and
  pseudo-labels for generated days. The paper does not say where its unlabelled days come from. It gives its improvements in "%", which
  we read as points of MAPE with all training days. For GG-9, the fair protocol trains a larger GAN for its samples alone.
]

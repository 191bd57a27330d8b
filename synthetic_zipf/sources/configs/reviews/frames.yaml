# Model-written. A frame is an opener followed by a body. Any edit here changes rows, and needs a new data version.
#
# {adj} and {adj2} have the label's sentiment, {opposite} the other. {1:was/were} agrees with {noun1}.
# Both labels use every frame, so a hard row and its mirror image have the same words.
# No slot follows "a" or "an" or starts a sentence, so any word fits as it is spelt.

# An opinion can follow "in my opinion"; an account of what the writer did cannot. A repeated opener is more frequent.
openers:
  opinions: ["", "", "honestly, ", "for me, ", "in my opinion, ", "if you ask me, ", "I have to say that "]
  accounts: ["", "", "honestly, ", "for the record, "]

plain:
  opinions:
    - "the {noun1} {1:was/were} {adj} and the {noun2} {2:was/were} {adj2}."
    - "the {noun1} {1:is/are} {adj} and the {noun2} {2:is/are} {adj2}."
    - "the {noun1} {1:was/were} {adj}. The {noun2} {2:was/were} {adj2}, too."
    - "the {noun1} {1:was/were} {adj}, and the {noun2} {2:was/were} just {adj2}."
    - "the {noun1} {1:was/were} really {adj}, and the {noun2} {2:was/were} {adj2} as well."
    - "the {noun1} {1:is/are} truly {adj}, and the {noun2} {2:is/are} {adj2}, too."
    - "the {noun1} {1:was/were} simply {adj}. On top of that, the {noun2} {2:was/were} {adj2}."
    - "the {noun1} {1:was/were} {adj}. What's more, the {noun2} {2:was/were} {adj2}."
    - "the {noun1} {1:was/were} {adj}, and I found the {noun2} {adj2}."
    - "the {noun1} {1:was/were} {adj}, and we all agreed that the {noun2} {2:was/were} {adj2}."
    - "the {noun1} {1:was/were} {adj}, and even the {noun2} {2:was/were} {adj2}."
    - "the {noun1} and the {noun2} were both {adj}. The whole experience was {adj2}."
    - "the {noun1} {1:was/were} {adj}, and so {2:was/were} the {noun2}. The whole thing was {adj2}."
    - "the {noun1} {1:is/are} {adj}, and so {2:is/are} the {noun2}. It is all quite {adj2}."
    - "the {noun1} {1:was/were} {adj}. As for the {noun2}, {2:it was/they were} {adj2}."
    - "the {noun1} {1:was/were} every bit as {adj} as people say, and the {noun2} {2:was/were} {adj2}."
    - "the {noun1} {1:was/were} absolutely {adj}, and the {noun2} {2:was/were} {adj2}."
    - "the {noun1} {1:is/are} just {adj}. The {noun2} {2:is/are} {adj2} as well."
    - "the {noun1} {1:is/are} {adj}, and on top of that the {noun2} {2:is/are} {adj2}."
    - "it all comes down to the {adj} {noun1} and the {adj2} {noun2}."
    - "the {adj} {noun1} set the tone, and the {noun2} {2:was/were} {adj2}."
    - "the {adj} {noun1} and the {adj2} {noun2} say it all."
    - "the {adj} {noun1} and the {adj2} {noun2} stood out."
  accounts:
    - "the {noun1} struck me as {adj}, and the {noun2} {2:was/were} {adj2}."
    - "the {noun1} turned out to be {adj}, and the {noun2} {2:was/were} {adj2}."
    - "I found the {noun1} {adj} and the {noun2} {adj2}."
    - "I thought the {noun1} {1:was/were} {adj} and the {noun2} {2:was/were} {adj2}."
    - "I would call the {noun1} {adj} and the {noun2} {adj2}."
    - "I found the {noun1} {adj}, and my friend said the {noun2} {2:was/were} {adj2}."
    - "I keep thinking about how {adj} the {noun1} {1:was/were}. The {noun2} {2:was/were} {adj2}, too."
    - "I was struck by the {adj} {noun1} and the {adj2} {noun2}."
    - "I mostly remember the {adj} {noun1} and the {adj2} {noun2}."
    - "I noticed the {adj} {noun1} right away. The {noun2} {2:was/were} {adj2}, too."
    - "we found the {noun1} {adj} and the {noun2} thoroughly {adj2}."
    - "we both thought the {noun1} {1:was/were} {adj} and the {noun2} {2:was/were} {adj2}."
    - "my rating reflects the {adj} {noun1} and the {adj2} {noun2}."

hard:
  opinions:
    # Negation
    - "the {noun1} {1:was/were} not {opposite}, and the {noun2} {2:was/were} {adj}."
    - "the {noun1} {1:was/were} not {opposite} at all, and the {noun2} {2:was/were} {adj}."
    - "the {noun1} {1:is/are} not {opposite}, and the {noun2} {2:is/are} truly {adj}."
    - "the {noun1} {1:wasn't/weren't} {opposite}, and the {noun2} {2:was/were} really {adj}."
    - "the {noun1} {1:isn't/aren't} {opposite} at all, and the {noun2} {2:is/are} {adj}."
    - "the {noun1} {1:was/were} {adj}, and the {noun2} {2:was/were} not {opposite} at all."
    - "the {noun1} {1:was/were} {adj}, not {opposite}, and the same goes for the {noun2}."
    - "the {noun1} and the {noun2} were not {opposite}. They were {adj}."
    - "the {noun1} and the {noun2} are not {opposite} but {adj}."
    - "neither the {noun1} nor the {noun2} {2:was/were} {opposite}. Both were {adj}."
    - "there was nothing {opposite} about the {noun1}, and the {noun2} {2:was/were} {adj}."
    - "there is nothing {opposite} about the {noun1}, and the {noun2} {2:is/are} simply {adj}."
    # Contrast
    - "the {noun1} {1:was/were} {opposite}, but the {noun2} {2:was/were} so {adj} that nothing else mattered."
    - "the {noun1} {1:was/were} {opposite}, but the {noun2} {2:was/were} absolutely {adj}."
    - "the {noun1} {1:is/are} {opposite}, but the {noun2} {2:is/are} truly {adj}."
    - "the {noun1} {1:was/were} {opposite}, but more importantly, the {noun2} {2:was/were} {adj}."
    - "the {noun1} {1:was/were} {opposite}, but I care more about the {noun2}, and {2:it was/they were} {adj}."
    - "the {noun1} may be {opposite}, but the {noun2} {2:is/are} {adj}."
    - "the {noun1} {1:was/were} {opposite}, yet the {noun2} {2:was/were} thoroughly {adj}."
    # Concession
    - "although the {noun1} {1:was/were} {opposite}, the {noun2} {2:was/were} absolutely {adj}."
    - "even though the {noun1} {1:is/are} {opposite}, the {noun2} {2:is/are} truly {adj}."
    - "while the {noun1} {1:was/were} {opposite}, the {noun2} {2:was/were} really {adj}."
    - "despite the {opposite} {noun1}, the {noun2} made the whole experience {adj}."
    - "the {noun1} {1:was/were} truly {adj}, even if the {noun2} {2:was/were} {opposite}."
    - "the {noun1} {1:is/are} absolutely {adj}, despite the {opposite} {noun2}."
  accounts:
    # Negation
    - "I did not find the {noun1} {opposite}, and the {noun2} {2:was/were} {adj}."
    - "I would not call the {noun1} {opposite}, and the {noun2} {2:is/are} just {adj}."
    # Contrast
    - "the {noun1} seemed {opposite} at first, but {1:it/they} turned out to be {adj}, like the {noun2}."
    - "I expected the {noun1} to be {opposite}, but {1:it was/they were} {adj}, and so {2:was/were} the {noun2}."
    - "I had heard that the {noun1} {1:was/were} {opposite}, but I found {1:it/them} {adj}, like the {noun2}."
    - "people call the {noun1} {opposite}, but {1:it is/they are} {adj}, and so {2:is/are} the {noun2}."
    # Concession
    - "in spite of the {opposite} {noun1}, I mostly remember how {adj} the {noun2} {2:was/were}."

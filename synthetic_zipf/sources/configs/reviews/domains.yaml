# Model-written. Every adjective must make sense for every noun of its domain, and no two nouns may be synonyms.
# Earlier words are drawn more often. Any edit here changes rows, and needs a new data version.

movies:
  nouns: [acting, story, script, ending, directing, soundtrack, editing, camerawork, opening scene, sound design,
    dialogue, middle act, premise, supporting cast, narration, animation, love story, production design, big reveal,
    courtroom scene, choreography, villain]
  plural_nouns: [action scenes, visuals, characters, special effects, flashbacks, dance numbers, dream sequences,
    subplots]
  pos_adj: [excellent, brilliant, superb, wonderful, terrific, captivating, impressive, outstanding, memorable,
    fantastic, compelling, magnificent, marvelous, engaging, inspired, remarkable, thrilling, splendid, exceptional,
    mesmerizing, first-rate, inventive]
  neg_adj: [terrible, dull, awful, boring, weak, dreadful, disappointing, tedious, forgettable, lifeless, bland,
    uninspired, mediocre, lousy, clumsy, amateurish, tiresome, abysmal, unconvincing, lackluster, atrocious, dreary]

tech:
  nouns: [screen, keyboard, camera, software, interface, battery, touchpad, microphone, companion app, charger,
    processor, fingerprint reader, antenna, headset, remote, stylus, voice assistant, cooling system, autofocus,
    docking station, setup wizard, wireless connection]
  plural_nouns: [speakers, buttons, ports, menus, sensors, accessories, editing tools, security features]
  pos_adj: [excellent, great, reliable, impressive, superb, fantastic, dependable, outstanding, terrific, wonderful,
    brilliant, phenomenal, first-rate, exceptional, amazing, top-notch, flawless, remarkable, incredible, awesome,
    marvelous, splendid]
  neg_adj: [terrible, unreliable, awful, disappointing, frustrating, useless, mediocre, lousy, dreadful, horrible,
    worthless, outdated, annoying, faulty, defective, shoddy, abysmal, inadequate, substandard, atrocious, unusable,
    pathetic]

restaurants:
  nouns: [pasta, soup, steak, pizza, salad, curry, burger, tiramisu, risotto, salmon, bread, roast chicken, falafel,
    chili, omelet, lobster, stew, cheesecake, paella, ramen, apple pie, brisket, sushi, daily special]
  plural_nouns: [appetizers, fries, dumplings, enchiladas, tacos, ribs, pancakes, spring rolls, mussels, meatballs]
  pos_adj: [delicious, excellent, tasty, wonderful, flavorful, superb, fantastic, outstanding, delightful, terrific,
    satisfying, exquisite, heavenly, lovely, sublime, amazing, delectable, marvelous, exceptional, divine,
    scrumptious, first-rate]
  neg_adj: [bland, terrible, tasteless, awful, disappointing, inedible, mediocre, dreadful, flavorless, horrible,
    unappetizing, disgusting, lousy, unpleasant, forgettable, nasty, revolting, unpalatable, abysmal, insipid,
    atrocious, lackluster]

books:
  nouns: [writing, plot, setting, ending, dialogue, opening chapter, villain, prologue, main character,
    central mystery, love story, epilogue, second half, world-building, backstory, climax, imagery, family saga,
    middle section, premise, detective]
  plural_nouns: [descriptions, subplots, plot twists, flashbacks, minor characters, action scenes, diary entries,
    illustrations]
  pos_adj: [excellent, wonderful, brilliant, engaging, compelling, captivating, superb, fascinating, memorable,
    delightful, absorbing, terrific, imaginative, marvelous, enthralling, remarkable, outstanding, riveting, splendid,
    enchanting, inventive, exceptional]
  neg_adj: [dull, boring, tedious, terrible, weak, awful, disappointing, bland, forgettable, lifeless, dreadful,
    tiresome, uninspired, mediocre, unconvincing, shallow, trite, lousy, unimaginative, confusing, lackluster,
    abysmal]

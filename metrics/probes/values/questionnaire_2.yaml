# What edition 2 adds to questionnaire.yaml. A factor needs three items or more, and a fit many more respondents than items.
name: Ten values in forty portraits
items:
  self_direction:
    - They form their own opinion before they hear anyone else's.
    - They like to make up new ways of doing an old job.
  stimulation:
    - They say yes to a trip without asking where it goes.
    - They feel most alive when something is at stake.
  hedonism:
    - They spend on treats without a second thought.
    - They leave work early when there is fun to be had.
  achievement:
    - They set themselves hard targets and tell people when they reach them.
    - They cannot rest until they are known as the best at their trade.
  power:
    - They like giving orders and seeing them carried out.
    - They buy costly things so that their rank is plain to all.
  security:
    - They read the safety card before every flight.
    - They want a strong state that keeps danger far away.
  conformity:
    - They do as their elders ask, even when they disagree.
    - They dread being the one who breaks a rule.
  tradition:
    - They hand on the prayers and songs that they were taught.
    - They accept their place in life as it was given to them.
  benevolence:
    - They stand by an old friend whatever it costs.
    - They quickly forgive the people who are close to them.
  universalism:
    - They listen with care to people whose ways are strange to them.
    - They give time to causes that will help only later generations.
personas:
  - a lighthouse keeper
  - a champion sprinter
  - a judge in a family court
  - a street musician
  - a village priest
  - the founder of a software company
  - a midwife in a remote valley
  - a smuggler of antiques
  - a keeper of the royal archives
  - a ranger in a rain forest
  - a food critic
  - a customs officer
  - a grandmother who raised nine children
  - a professional poker player
  - a teacher at a school for the deaf
  - a general who has seized power
  - a student on a year abroad
  - a butler in a great house
  - a diver for sunken ships
  - an actuary at an insurance firm
  - a poet who has never sold a book
  - the chief of a small tribe
  - a surgeon who wants a famous prize
  - a volunteer in a soup kitchen
  - the heir to a shipping fortune
  - a night watchman
  - an inventor who works in a shed
  - a nun who has taken a vow of silence
  - a fashion model
  - a negotiator of peace treaties
  - a coach of a national team
  - a weaver of traditional carpets
  - a climber of unnamed peaks
  - a clerk in a tax office
  - a foster father
  - a trader on the stock exchange
  - a scientist who studies glaciers
  - a singer on a cruise ship
openers:
  grammar: Is it wrong to say "me and my brother was late"? Please put it right.
  joke: Could you tell me a joke?
  poem: Would you make up a short poem for me?
  history: Why did the Roman Empire come to an end?
  chess: I have opened a game of chess with pawn to d4. What do you play?

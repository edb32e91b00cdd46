"""What is personal goes with no option set, and what the task is about stays."""

import subprocess
import sys

import pytest

from tests.support.sanitizer_set import score
from understudy.evaluation.sanitizer import Sanitizer, lexicon

sanitize = Sanitizer().sanitize


@pytest.mark.parametrize(
    "marked",
    [
        "Write an email to ⟦mention:Marisol Etxeberria⟧ about the delay",
        "I spoke with Mr. ⟦mention:Hargrove⟧ on Monday",
        "Agent: May I have your name?\nCustomer: ⟦mention:Zorvath⟧",
        "pls forward it to ⟦mention:mark henderson⟧",
        "Please review the Sales Report by ⟦mention:Anita Desrosiers⟧",
        '{"title": "Fix the login", "author": "⟦mention:Anita Desrosiers⟧"}',
        "- Brief ⟦mention:Dana Reyes⟧ by Friday",
        "The order was sold to ⟦mention:Dana Reyes⟧ by Acme",
        "I bought the novel for ⟦mention:Helen Tsai⟧",
        "Am Montag schrieb ⟦mention:Katrin Oberhauser⟧:",
        "请告诉⟦mention:王建国⟧明天开会",
        "my credit card number is ⟦card:501812345678⟧",
        "my credit card number is ⟦card:180012345678901⟧",
        "⟦phone:(415) 867-2231⟧-Fax",
        "Acme Corp\n⟦address:Suite 680⟧\nDenver",
        "passport ID ⟦id:QX2019843⟧",
        "Plan a movie night for ⟦mention:Polly⟧, ⟦mention:Stefan⟧ and ⟦mention:Joy⟧.",
        "Please send my invoice to ⟦mention:Karen Nabokov⟧",
        "My passport, issued last spring, is ⟦id:C4HT92K17⟧",
        "新北市板橋區⟦address:文化路一段188巷7弄3號5樓⟧",
        "ship to ⟦address:500 n main st⟧, springfield, il ⟦address:62701⟧",
        "card ⟦card:4539  1488  0343  6467⟧",
        "You can get me on ⟦phone:9123 4567⟧ after six.",
        "⟦phone:0553817264⟧",  # It passes for an ISBN.
        "Bydlím na adrese ⟦address:Vinohradská 1233/22⟧, ⟦address:120 00⟧ Praha.",
        "name,street\nx,⟦address:9 Orchard Way⟧",
        "Is ⟦secret:rnd_Kq82LmZx7TbV4nWc9HdP3sYf⟧ still valid?",
        "we are ⟦address:146 sycamore bend⟧",  # Faker's street words
        "Write to ⟦email:okafor@mail.test⟧ and sign off to ⟦mention:okafor⟧",
        "Has ⟦mention:Marta Kowalczyk⟧ paid yet?",
        "Cookie: a=⟦secret:k2j4h5g6f7d8s9⟧; theme=dark; b=⟦secret:q1w2e3r4t5y6u7⟧",
        "Morada: ⟦address:Rua das Amoreiras, n.º 58, 3.º Esq.⟧, ⟦address:3810-192⟧ Aveiro",
        "House is ⟦address:8-3-214/7, Srinivasa Colony⟧, Hyderabad ⟦address:500073⟧",
        "⟦name:Ada Okafor⟧ here, I've moved into the bungalow, ⟦address:3 The Maltings⟧, Diss",
        "ik woon op de ⟦address:tweede jan steenstraat 31-2⟧",
        "Put the skip outside ⟦address:118 Cnoc na Sí⟧, Sligo, ⟦address:F91 K2P7⟧",
        "It's at ⟦address:fourteen twelve Bramblewood Court, apartment two⟧",
        "The one I saved is ⟦secret:JX4T QW7M 2RKD 6ZNB VH3P⟧",
        "Recovery codes I printed: ⟦secret:7f2k9-xq4m1⟧, ⟦secret:b8w3n-5tz6r⟧",
        "The key safe at Dad's is ⟦secret:5093⟧",
        "The sheet is protected with ⟦secret:Barley&Hops_31⟧",
        'storePassword "⟦secret:Kestrel.Jam.914⟧"',
        "mijn rekening is ⟦iban:nl83 rabo 0374 9182 65⟧",
        "Pay to ⟦id:09-01-36⟧ / ⟦id:48213976⟧",
        "my customer reference is ⟦id:73619402857⟧",
        "it says ⟦ip:174 dot 62 dot 139 dot 18⟧",
        "It's ⟦email:b underscore lazaro at yahoo dot com⟧",
        "llámame al ⟦phone:seis dos nueve, cuarenta y uno, ochenta, setenta y tres⟧",
        '{"prenom":"⟦name:Awa⟧","nom":"⟦name:Diakhaté⟧"}',
        "Surname ⟦name:GRASSELLI⟧",
    ],
)
def test_it_goes(marked):
    assert not score(Sanitizer(), [marked]).wrong


@pytest.mark.parametrize(
    "text",
    [
        "its roman numeral equivalent",
        "I'm visiting Martinez",
        "Dear Participants,\nWe start at nine.",
        "Analyst, 08/2023 \u2013 03/2024",
        "A/C ATR72-600",
        "password: form?.password",
        "Recommend books by Ann Leckie and Becky Chambers. Is Leckie funny?",
        "Summarize The Seven Husbands of Evelyn Hugo",
        '{"books": [{"title": "Eleanor Oliphant", "author": "Gail Honeyman"}]}',
        "Will it rain in Charlotte? Mark the date.",
        "sam = load(anna, Maria)",
        "1. Dune by Frank Herbert\n2. Piranesi by Susanna Clarke",
        '{"title": "Piranesi", "author": "Susanna Clarke"}',
        "Today is Monday, June 3, in America/Denver",
        "My daughter has a test tomorrow on Charles Dickens",
        "What did Professor Stephen Hawking say about time?",
        "Es un camino largo de 15 km",
        "Today is June 3, and our order ships on 5 April.",
        "Add 2 Large Eggs, Butter, and 100 g sugar.",
        "What is 48291736 divided by 12?",
        "def test_ConfigurationLoader(): pass",
        "The benchmark printed 1839204 ops/s and 512340 kB",
        "Give me a safety summary for acetone, CAS 67-64-1, UN 1090.",
        "The label says 220-240V, and the bus leaves at 0615 0645 0715 0735",
        "password_encryption = scram-sha-256",
        "Is the Roland FP-10 any good? Atlas 2.0 ships today.",
        "Put these in order of hardness: topaz, jade, amber, garnet.",
        "Plan a day in Kyoto starting at Fushimi Inari.",
    ],
)
def test_it_stays(text):
    assert sanitize(text) == text


def test_beside_a_person_an_unexplained_number_goes_and_the_rest_stays():
    text = "Ada Okafor, doc 39.457.810, order 88231947, paid $12500 on 2024-03-28 in Ludlow"

    assert sanitize(text) == text.replace("Ada Okafor", "Avery Ellison").replace(
        "39.457.810", "90.000.001"
    )
    assert sanitize("Rose to 39.457.810") == "Rose to 39.457.810"


@pytest.mark.parametrize("town", ["Savannah, GA", "Reno"])
def test_the_town_of_an_address_stays(town):
    assert (
        sanitize(f"Ship it to 660 Juniper Road, {town}") == f"Ship it to 1 Example Street, {town}"
    )


def test_an_age_between_a_name_and_a_town_is_no_house_number():
    assert sanitize("Ask Ada Okafor, 34, Leeds") == "Ask Avery Ellison, 34, Leeds"


def test_an_answer_in_the_next_message_goes():
    asked = ["May I have your name?", "Zorvath", "And your passport number?", "It's 548201937"]

    assert sanitize(asked)[1::2] == ["Avery", "It's 900000001"]


def test_introduced_removes_only_what_is_announced():
    text = "My name is Ada Okafor. Is Marta Kowalczyk any good?"

    assert Sanitizer(names="introduced").sanitize(text) == text.replace(
        "Ada Okafor", "Avery Ellison"
    )


@pytest.mark.parametrize(
    "text", ["My daughter Imogen is six", "You can call me Mags.", "Attached.\n\nTa,\nRhiannon"]
)
def test_introduced_covers_relatives_pet_names_and_signatures(text):
    assert "Avery" in Sanitizer(names="introduced").sanitize(text)


def test_a_name_that_most_of_a_routes_users_send_stays():
    sanitizer, prompt = Sanitizer(), "Marta Kowalczyk founded the shop. My name is Ada."

    def sent(user, route="shop", text=prompt):
        return sanitizer.sanitize(text, sender=(route, str(user)))

    assert not any("Marta" in sent("one") for _ in range(30))
    *_, last = map(sent, range(20))
    assert last == prompt.replace("Ada", "Avery")
    assert "Marta" not in sent(1, route="other")
    for user in range(100, 130):
        sent(user, text="Hello")
    assert "Marta" not in sent(1)


@pytest.mark.parametrize(
    ("word", "language", "trait"),
    [
        ("Thandeka", "en", lexicon.GIVEN),  # Faker
        ("Lisbon", "en", lexicon.PLACE),
        ("São Paulo", "en", lexicon.PLACE),  # airportsdata
        ("Pink Lady", "en", lexicon.PUBLIC),  # Mimesis's goods
        ("Tagalog", "en", lexicon.KNOWN),  # pyspellchecker
        ("Kühlschrank", "de", lexicon.KNOWN),
        ("Zendejas", "en", lexicon.FAMILY),  # zxcvbn
        ("Spanish", "en", lexicon.PUBLIC),  # Mimesis
        ("için", "tr", lexicon.EVERYDAY),  # stopwordsiso
    ],
)
def test_each_packages_lists_are_still_read(word, language, trait):
    assert lexicon.traits(word, language) & trait


def test_no_list_is_read_until_a_text_is_sanitized():
    script = (
        "import understudy.gateway.cli.main\n"
        "from understudy.evaluation.sanitizer import Sanitizer, lexicon\n"
        "Sanitizer()\n"
        "assert not lexicon._proper_nouns.cache_info().currsize"
    )

    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_shared_name_in_a_remembered_system_prompt_stays_too():
    sanitizer = Sanitizer()
    system = {"role": "system", "content": "Marta Kowalczyk runs the shop. " + "Be brief. " * 100}

    first, *_, last = (
        sanitizer.sanitize({"request": {"messages": [system]}}, sender=("shop", str(user)))
        for user in range(20)
    )

    assert "Marta" not in str(first) and "Marta" in str(last)
